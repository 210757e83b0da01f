#!/usr/bin/env bash
# run.sh PYTHON [PYTEST'S ARGUMENTS]: the tests on the real MIOpen, which is fetched into build/miopen.
# If it can't be had, they are reported and skipped. Only a wrong result, or a fault of the stand-ins, fails.
set -euo pipefail
python=$("$1" -c 'import sys; print(sys.executable)')
cd "$(dirname "$0")/../../.."
. tools/debian_sid.sh
here=$PWD/tests/rocm/real build=$PWD/build/miopen
usr=$build/sid/usr
libraries=$usr/lib/x86_64-linux-gnu
# Sid's programs and libraries need sid's C library, and so its loader.
loader="'$libraries/ld-linux-x86-64.so.2' --library-path '$build/lib:$libraries'"

fetch() {
    [ "$(uname -m)" = x86_64 ] || { echo "the stand-ins are written for x86-64"; return 1; }
    open_sid "$build/apt" || return
    local needs clang package
    needs=$(in_sid apt-cache depends libmiopen1) || return
    clang=$(sed -n 's/.*libclang-common-\([0-9]*\)-dev$/\1/p' <<<"$needs")
    # What the stand-ins replace counts as installed, so that apt fetches neither it nor its dependencies.
    for package in libamdhip64-6 libhiprtc-builtins6 librocblas4; do
        grep -q "$package\$" <<<"$needs" || { echo "sid's MIOpen no longer uses $package"; return 1; }
        printf 'Package: %s\nStatus: install ok installed\nArchitecture: amd64\nVersion: 99\n\n' $package \
            >>"$sid/status"
    done
    in_sid apt-get install --download-only libmiopen1 "libclang-cpp$clang" &&
        in_sid apt-get download "clang-$clang" libamdhip64-dev &&
        unpack_sid "$build/sid"
}

# script NAME COMMAND: makes $build/NAME, which adds its arguments to COMMAND.
script() {
    printf '#!/bin/sh\nexec %s "$@"\n' "$2" >"$build/$1"
    chmod +x "$build/$1"
}

build_stand_ins() {
    local llvm=("$usr"/lib/llvm-*) compile=(cc -shared -fPIC -O2 -Wall -D_GNU_SOURCE -Wl,-Bsymbolic)
    rm -rf "$build"/{lib,empty,tmp}
    mkdir -p "$build"/{lib,empty/hip,tmp}
    touch "$build"/empty/hip/hip_{runtime,fp16,bfloat16}.h
    # Each of HIP's symbols gets the version under which MIOpen asks for it.
    objdump -T "$libraries/libMIOpen.so.1" | awk '
        / \(hip_/ { gsub(/[()]/, ""); names[$(NF - 1)] = names[$(NF - 1)] $NF "; " }
        END { for (version in names) print version " { " names[version] "};" }' >"$build/lib/versions.map"
    "${compile[@]}" -idirafter "$usr/include" tests/rocm/hip/*.c \
        "$here"/{hip_for_miopen,kernels,work_items,rocblas,unused}.c \
        -Wl,-soname,libamdhip64.so.6,--version-script,"$build/lib/versions.map" -o "$build/lib/libamdhip64.so.6"
    ln -s libamdhip64.so.6 "$build/lib/librocblas.so.4"
    ln -s "$libraries/libMIOpen.so.1" "$build/lib"
    "${compile[@]}" "$here/compiler_hook.c" -o "$build/lib/compiler_hook.so"

    script clang "$loader '$llvm/bin/clang' -fintegrated-cc1 -resource-dir '$(echo "$llvm"/lib/clang/*)'"
    script compiler "'$python' -IS '$here/compiler.py'"
    script python "env REAL_MIOPEN='$build' STAND_IN_COMPILER='$build/compiler' ROCM_PATH='$build' TMPDIR='$build/tmp' \
MIOPEN_USER_DB_PATH='$build/tmp/db' MIOPEN_CUSTOM_CACHE_DIR='$build/kernels' MIOPEN_DEBUG_GCN_ASM_KERNELS=0 \
$loader --preload '$build/lib/compiler_hook.so' --argv0 '$python' '$python'"
}

if [ ! -e "$build/sid/versions" ]; then
    rm -rf "$build" && mkdir -p "$build"
    if ! fetch >"$build/fetch.log" 2>&1; then
        echo "MIOpen: NOT CHECKED, since its packages could not be fetched: $(tail -n 1 "$build/fetch.log")"
        exit 0
    fi
fi
grep '^libmiopen1' "$build/sid/versions"
build_stand_ins
# MIOpen keeps compiled kernels under their source and options, and can't tell that the compiler has changed.
compiler=$(cat "$here"/{compiler.py,*.h} | cksum)
[ "$compiler" = "$(cat "$build/kernels/compiler" 2>/dev/null)" ] || rm -rf "$build/kernels"
mkdir -p "$build/kernels" && echo "$compiler" >"$build/kernels/compiler"
shift
[ $# -gt 0 ] || set -- tests/devices/test_{candidates,devices}.py tests/rocm/real
"$build/python" -m pytest -q "$@"
