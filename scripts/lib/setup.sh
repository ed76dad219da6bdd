# shellcheck shell=bash
# Set-up shared by the scripts. Sourcing it enters the repository root.
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
target=${CARGO_TARGET_DIR:-$PWD/target}
deps=$target/test-deps
# The command finds the library beside it, so it need not build another to carry.
export GPUTRACE_LIBRARY=

# Installs those of the given Debian or Ubuntu packages that are missing.
need_packages() {
    local missing=() package as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "installing ${missing[*]}" >&2
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# once NAME COMMAND...: runs COMMAND to fill $deps/NAME, unless the same command already did.
once() {
    local folder=$deps/$1
    shift
    [[ -f $folder/.done && $(<"$folder/.done") == "$*" ]] && return
    echo "fetching $folder" >&2
    rm -rf "$folder"
    "$@" "$folder"
    echo "$*" >"$folder/.done"
}

# The last argument of each of these is the folder to fill.
make_venv() {
    /usr/bin/python3 -m venv "${@: -1}"
    "${@: -1}/bin/pip" install -q "${@:1:$#-1}"
}
unpack_wheels() {
    "$deps/python/bin/pip" install -q --no-deps --target "${@: -1}" "${@:1:$#-1}"
}
unpack_conda() {
    "$deps/python/bin/python" scripts/lib/conda_unpack.py "${@: -1}" "${@:1:$#-1}"
}

need_opencl() {
    need_packages build-essential ocl-icd-opencl-dev pocl-opencl-icd
}

need_python() {
    need_packages ca-certificates python3-venv
    once python make_venv pyopencl==2026.1.5 mako opencv-python-headless==5.1.0.95 py-rattler ruff mypy wheel
}

# The vendors' headers and libraries, which may not be committed.
need_vendor_files() {
    need_packages build-essential libgl-dev libegl-dev libvdpau-dev libva-dev
    need_python
    once cuda13 unpack_wheels nvidia-cuda-runtime==13.5.76 nvidia-cuda-profiler-api==13.5.76 \
        nvidia-cuda-nvrtc==13.5.79 nvidia-nvjitlink==13.5.79 nvidia-cuda-nvcc==13.5.79.post1 \
        nvidia-cuda-crt==13.5.79 nvidia-nvvm==13.5.79 nvidia-cuda-cuobjdump==13.5.76
    once cuda12 unpack_wheels nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvrtc-cu12==12.9.86
    once cuda11 unpack_wheels nvidia-cuda-runtime-cu11==11.8.89
    once conda unpack_conda cuda-compat-impl=595.45.04 opencl-headers=2025.06.13
}

# Each CPython whose frames gputrace reads, and three whose frames it must leave alone.
need_pythons() {
    local build
    for build in '3.9.23 hc30ae73_0_cpython' '3.10.22 h267e890_0_cpython' '3.11.17 h5f976f7_2_cpython' \
        '3.12.15 h5f976f7_2_cpython' '3.13.16 hf47f18c_102_cp313' '3.14.8 hcd007b5_102_cp314' \
        '3.15.1 h6e52b48_100_cp315'; do
        once "python-${build%.*}" unpack_conda "python ==$build" "libffi 3.7.*"
    done
    once python-3.14t unpack_conda 'python ==3.14.7 h1945688_4_cp314t' "libffi 3.7.*"
}

# The tools that reports and exports are for.
need_readers() {
    need_packages chromium fonts-dejavu-core
    once readers make_venv playwright duckdb perfetto
}

# Only OpenCL's API tests are unpacked, of 2 GB. Mesa has the second implementation that they run on.
unpack_piglit() {
    mkdir -p "$1"
    (cd "$1" && apt-get download -qq piglit 2>/dev/null && dpkg-deb --fsys-tarfile piglit_*.deb |
        tar x --wildcards '*/bin/cl-api-*' '*/libpiglitutil.so*' '*/libpiglitutil_cl.so*' && rm piglit_*.deb)
}
need_piglit() {
    need_packages mesa-opencl-icd libegl1
    once piglit unpack_piglit
}
