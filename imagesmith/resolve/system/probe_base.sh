# Prints what a base image offers, one fact a line. Runs inside it.
echo "glibc $(getconf GNU_LIBC_VERSION 2>/dev/null | cut -d' ' -f2)"
echo "gcc $(gcc -dumpversion 2>/dev/null)"
(. /etc/os-release && echo "system $ID:$VERSION_ID") 2>/dev/null
for name in apt-get bzip2 cargo curl g++; do
    command -v "$name" >/dev/null && echo "command $name"
done
[ -s /etc/ssl/certs/ca-certificates.crt ] || [ -s /etc/pki/tls/cert.pem ] && echo "command ca-certificates"
/sbin/ldconfig -p 2>/dev/null | grep -q libibverbs.so.1 && echo "command libibverbs1"
ls /usr/lib/*/libibverbs/* /usr/lib64/libibverbs/* 2>/dev/null | grep -q . && echo "command ibverbs-providers"

for name in python3 python $(seq -f python3.%g 20 -1 6); do
    "$name" -c '
import os, sys, sysconfig
from importlib.util import find_spec
folders = sysconfig.get_config_var("INCLUDEPY"), sysconfig.get_path("include")
header = any(os.path.exists(os.path.join(folder, "Python.h")) for folder in folders)
print("python", "%d.%d.%d" % sys.version_info[:3], header, bool(find_spec("pip")), sys.executable)
' 2>/dev/null
done

[ -e /usr/local/cuda/compat/libcuda.so.1 ] && echo "cuda-compat yes"
[ -x /usr/local/cuda/bin/nvcc ] && echo "command nvcc"
[ -e /usr/local/cuda/include/cuda_fp16.h ] && echo "cuda-headers yes"
/sbin/ldconfig -p 2>/dev/null | sed -nE 's/.*lib(cu|nv|nccl).* => //p' | while read -r path; do
    echo "library $(readlink -f "$path")"
done
echo "end of facts"
