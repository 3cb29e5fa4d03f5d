# Builds a sandbox's file system inside fresh namespaces, gives up every privilege, and runs a command there.
# Arguments: TRUSTED_PATH NEW_ROOT FOLDER [ro|rw|hidden PATH]... -- COMMAND...
set -e
own_path=$PATH PATH=$1 new=$2 folder=$3
shift 3

mount -n --all -o remount,bind,ro
mount -n --rbind / "$new"

mount -n -t tmpfs -o mode=755 tmpfs "$new/dev"
for device in null zero full random urandom tty; do
    : >"$new/dev/$device"
    mount -n --bind "/dev/$device" "$new/dev/$device"
done
mkdir "$new/dev/pts" "$new/dev/shm"
mount -n -t devpts -o newinstance,ptmxmode=666 devpts "$new/dev/pts"
ln -s pts/ptmx /proc/self/fd "$new/dev"
ln -s fd/0 "$new/dev/stdin"
ln -s fd/1 "$new/dev/stdout"
ln -s fd/2 "$new/dev/stderr"

while [ "$1" != -- ]; do
    [ -e "$new$2" ] || mkdir -p "$new$2"
    if [ "$1" = hidden ]; then
        hidden=$new$2
        mount -n -t tmpfs tmpfs "$hidden"
    else
        mount -n --rbind "$2" "$new$2"
        mount -n -o "remount,bind,$1" "$new$2"
    fi
    shift 2
done
shift
mount -n -o remount,bind,ro "$hidden"
mount -n -t proc -o ro,nosuid,nodev,noexec proc "$new/proc"

# The command's own loopback needs iproute2; without it the command has none.
PATH=$PATH:/usr/sbin:/sbin ip link set lo up 2>/dev/null || :

# The last shell stays as process 1, which reaps orphans and takes them with it when it ends.
exec unshare --root="$new" --wd="$folder" \
    setpriv --no-new-privs --inh-caps=-all --ambient-caps=-all --bounding-set=-all \
    setsid /bin/sh -c 'PATH=$0; "$@"; exit' "$own_path" "$@"
