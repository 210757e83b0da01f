#!/usr/bin/env bash
# Runs check_abi.py on every vendor header that a registry has. Headers are kept in build/headers.
# A header that can't be fetched is reported and skipped. Only a wrong declaration fails.
set -uo pipefail
cd "$(dirname "$0")/.."
. tools/debian_sid.sh
python=${1:-python3}
headers=$PWD/build/headers
status=0

# NVIDIA's wheels carry the libraries too, about 1 GB; conda-forge has the headers alone.
fetch_nvidia() {
    micromamba create -q -y -p "$1" --no-deps -c conda-forge libcudnn-dev=9.20 libcublas-dev=13.3 \
        cuda-nvrtc-dev=13.2 cuda-{cudart-dev,crt-dev,cccl}_linux-64=13.2
}

fetch_onednn() {
    "$python" -m pip install -q --no-deps --target "$1" onednn-devel-cpu-gomp==2023.2.0
}

fetch_rocm() {
    open_sid "$1/apt" && in_sid apt-get download libamdhip64-dev libmiopen-dev && unpack_sid "$1"
}

fetched() {
    [ -e "$headers/$1.done" ] && return
    rm -rf "${headers:?}/$1" && mkdir -p "$headers"
    ("fetch_$1" "$headers/$1") >"$headers/$1.log" 2>&1 && touch "$headers/$1.done" && return
    echo "$1: NOT CHECKED, since its headers could not be fetched: $(tail -n 1 "$headers/$1.log")"
    return 1
}

check() {
    "$python" tools/check_abi.py "$@" || status=1
}

if fetched nvidia; then
    for vendor in cuda nvrtc cudnn cublaslt; do
        check $vendor "$headers"/nvidia/{include,targets/x86_64-linux/include{,/cccl}}
    done
fi
fetched onednn && check onednn "$headers/onednn/include"
if fetched rocm; then
    check hip "$headers/rocm/usr/include"
    # Debian's MIOpen may be older than the tuning policy and TF32.
    check miopen "$headers/rocm/usr/include" --older
fi
check dlpack "$("$python" -c 'from importlib.metadata import distribution as d; print(d("torch").locate_file("torch/include"))')"
exit $status
