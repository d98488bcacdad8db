# Sourced by run.sh: finds QEMU, a C compiler for the chip and Rust's source, or fetches them into
# target/tools. It changes nothing outside that folder, except through rustup.
tools=${RUSHLIGHT_TOOLS:-$PWD/target/tools}
unpacked=$tools/cortex-m3
export PATH=$PATH:$unpacked/usr/bin

missing=()
command -v qemu-system-arm >/dev/null || missing+=(qemu-system-arm)
newlib=$(arm-none-eabi-gcc -print-file-name=rdimon.specs 2>/dev/null || true)
[ -f "$newlib" ] || missing+=(gcc-arm-none-eabi binutils-arm-none-eabi libnewlib-arm-none-eabi libnewlib-dev)

if [ ${#missing[@]} -gt 0 ]; then
    command -v apt-get >/dev/null || { echo "please install ${missing[*]}, or their like"; exit 1; }
    apt-get update -qq 2>/dev/null || true
    # Unpacked rather than installed, which needs no root and cannot displace another package.
    needed=$(apt-get -s install --no-install-recommends "${missing[@]}" | awk '$1 == "Inst" { print $2 }')
    mkdir -p "$unpacked/packages"
    (cd "$unpacked/packages" && apt-get download -qq $needed "${missing[@]}" 2>&1 | grep -v '^W:' || true)
    find "$unpacked/packages" -name '*.deb' -print0 | xargs -0 -P2 -I{} dpkg-deb -x {} "$unpacked"
    rm -r "$unpacked/packages"
    if [ -d "$unpacked/usr/lib/arm-none-eabi/newlib" ]; then
        # The links that installing would have made.
        ln -sfn newlib "$unpacked/usr/lib/arm-none-eabi/lib"
        ln -sfn ../../include/newlib "$unpacked/usr/lib/arm-none-eabi/include"
    fi
    hash -r
fi
for folder in "$unpacked"/{,usr/}lib/*-linux-gnu; do
    [ ! -d "$folder" ] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
done

# `core` and `alloc` are compiled from source, since not every distribution has them for the chip.
has_source() { [ -d "$(rustc --print sysroot)/lib/rustlib/src/rust/library" ]; }
cross=${RUSHLIGHT_CROSS:-$tools/cross/bin}
if [ ! -d "$cross" ] && ! has_source; then
    if command -v micromamba >/dev/null; then
        micromamba create -y -q -p "$(dirname "$cross")" -c conda-forge \
            rust=1.94.0 rust-src=1.94.0 rust-std-aarch64-unknown-linux-gnu
    else
        rustup component add rust-src || { echo "please install Rust's rust-src component"; exit 1; }
    fi
fi
[ ! -d "$cross" ] || export PATH=$cross:$PATH
