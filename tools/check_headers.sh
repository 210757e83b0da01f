#!/usr/bin/env bash
# Runs check_abi.py on every vendor header that a registry has; MIOpen's is in none. Headers are kept in build/headers.
# A header that can't be fetched is reported and skipped. Only a wrong declaration fails.
set -uo pipefail
cd "$(dirname "$0")/.."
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

fetch_hip() {
    mkdir -p "$1" && cd "$1" &&
        { apt-get download -qq libamdhip64-dev || { apt-get update -qq && apt-get download -qq libamdhip64-dev; }; } &&
        dpkg -x libamdhip64-dev_*.deb .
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
# Debian 12 and 13 have HIP 5, which lacks ROCm 6's device properties.
fetched hip && check hip "$headers/hip/usr/include" --older
check dlpack "$("$python" -c 'from importlib.metadata import distribution as d; print(d("torch").locate_file("torch/include"))')"
exit $status
