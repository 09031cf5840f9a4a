#!/bin/bash
# Runs imagesmith's suite in one image or environment, on one GPU of this host, and reports what it saw.
# It reaches no verdict. To choose, set RUNTIME (docker, podman, apptainer or pyxis),
# GPU_ACCESS (gpus, cdi, runtime or direct) or CUDA_VISIBLE_DEVICES.
# SETTINGS
set -u
# A list that may be empty is written ${list[@]+"${list[@]}"}, since bash 4.3 takes it for unset.

# Prints one fact for imagesmith: a key and a value.
say() { printf '\n%s %s %s\n' "$token" "$1" "${2//$'\n'/ }"; }

give_up() {
    say trouble "$1"
    [ -z "$result" ] || echo "error: $1" >&3
    exit 3
}

has() { command -v "$1" >/dev/null; }

is_jetson() { [ -e /etc/nv_tegra_release ] || grep -qsz '^nvidia,tegra' /proc/device-tree/compatible; }

# Runs a command with its output in $work/step. It runs in the background, so that a signal ends the wait.
quietly() {
    "$@" >"$work/step" 2>&1 &
    wait $!
}

# Runs a command, and gives up if it fails. The first argument says what the command is for.
step() { quietly "${@:2}" || give_up "Could not $1: $(tail -n 3 "$work/step")"; }

# Runs the command that starts the suite, and prints its output.
run_suite() {
    say access "$access"
    "$@" </dev/null 2>&1 | head -c "$most_output" | tee "$work/step" &
    wait $!
}

remove_container() {
    [ -z "$container" ] || "$runtime" rm --force --volumes "$container" >/dev/null 2>&1
    container=
}

clean_up() {
    remove_container
    rm -rf "$work"
}

# Checks that this host has the variables and files that the workloads need, and passes the variables on.
gather_inputs() {
    local name value path
    for name in ${inherited[@]+"${inherited[@]}"}; do
        value=$(printenv "$name") || give_up "A workload is to get $name, which is not set here."
        printf 'from_node\0%s=%s\0' "$name" "$value" >>"$work/suite/watcher/job"
    done
    for path in ${mounted_paths[@]+"${mounted_paths[@]}"}; do
        [ -e "$path" ] || give_up "A workload is to get $path, which is not here."
    done
}

# Sets $runtime to the runtime that was asked for, or else to the first that this host has.
choose_runtime() {
    if [ -n "$environment" ]; then
        runtime=bash
        return
    fi
    runtime=${RUNTIME:-$runtime}
    if [ "$runtime" = auto ]; then
        if has docker && docker info >/dev/null 2>&1; then
            runtime=docker
        elif has podman; then
            runtime=podman
        elif has apptainer; then
            runtime=apptainer
        else
            give_up "This host has no Docker, Podman or Apptainer."
        fi
    fi
    if [[ -n $needs_engine && $runtime =~ ^(apptainer|pyxis)$ ]]; then
        give_up "--user and --read-only need Docker or Podman, and this host uses $runtime."
    fi
    local tool=${runtime/pyxis/enroot}
    has "$tool" || give_up "This host has no $runtime."
    say runtime "$runtime $("$tool" --version 2>/dev/null | grep -oE '[0-9]+(\.[0-9]+)+' | head -n 1)"
}

# Of the GPUs that this job may use, chooses the one of the right arch with the most free memory.
# Sets $card to its UUID, and $gpu to the same or to the UUID of a MIG instance on it.
choose_gpu() {
    [ -n "${CUDA_VISIBLE_DEVICES-all}" ] || give_up "CUDA_VISIBLE_DEVICES allows no GPU."
    local allowed=${CUDA_VISIBLE_DEVICES-} instance=MIG- instances listed
    # Each line has the UUID of a GPU, and that of one of its MIG instances.
    instances=$(nvidia-smi -L | tr -d ')' | awk '$1 == "GPU" { gpu = $NF } $1 == "MIG" { print gpu, $NF }')
    if [[ $allowed = MIG-* ]]; then
        instance=${allowed%%,*}
        allowed=$(awk -v i="$instance" 'index($2, i) == 1 { print $1; exit }' <<<"$instances")
        [ -n "$allowed" ] || give_up "nvidia-smi -L does not list $instance."
    fi
    local smi=(nvidia-smi ${allowed:+--id="$allowed"} "--format=csv,noheader,nounits")
    # An older nvidia-smi does not know the capability. The suite checks it in any case.
    listed=$("${smi[@]}" --query-gpu=uuid,memory.free,compute_mode,compute_cap 2>/dev/null) ||
        listed=$("${smi[@]}" --query-gpu=uuid,memory.free,compute_mode 2>&1) || give_up "nvidia-smi failed: $listed"
    card=$(sort -t, -k2,2nr <<<"$listed" |
        awk -F', ' -v c="$capability" '$3 != "Prohibited" && (NF < 4 || $4 == c) { print $1; exit }')
    [ -n "$card" ] || give_up "This host offers no GPU of capability $capability, only: $listed"
    gpu=$(awk -v g="$card" -v i="$instance" '$1 == g && index($2, i) == 1 { print $2; exit }' <<<"$instances")
    gpu=${gpu:-$card}
    echo "$gpu" >"$work/suite/gpu" && chmod 644 "$work/suite/gpu"
    say gpu "$gpu"
}

ask_about_card() { nvidia-smi --id="$card" --query-gpu="$1" --format=csv,noheader; }

# Succeeds if the image's own libcuda is to run in place of this host's, by forward compatibility.
uses_compat_driver() {
    [ -n "$card" ] && [ -n "$compat_branches" ] || return 1
    local driver
    driver=$(ask_about_card driver_version)
    [[ " $compat_branches " = *" ${driver%%.*} "* ]] || return 1
    printf '%s\n' "$compat_oldest_driver" "$driver" | sort -C -V || return 1
    # With no models, every GPU of this arch will do.
    [ -z "$compat_models" ] || ask_about_card name | tr ' _-' '\n' | grep -qixF "$compat_models"
}

# Prints the name of the CDI device for the GPU: its UUID if a spec has that, or else `all`.
# Fails if the runtime's folders hold no spec of NVIDIA's.
cdi_device() {
    local folders=$podman_cdi_folders folder spec name=
    if [ "$runtime" = docker ]; then
        folders=$(docker info --format '{{range .CDISpecDirs}}{{println .}}{{end}}' 2>/dev/null)
    fi
    while read -r folder; do
        [ -n "$folder" ] || continue
        for spec in "$folder"/*.json "$folder"/*.yaml; do
            grep -qsF "$cdi_kind" "$spec" || continue
            name=${name:-all}
            if [ -n "$gpu" ] && grep -qE "name\"?: *\"?$gpu" "$spec"; then
                name=$gpu
            fi
        done
    done <<<"$folders"
    [ -n "$name" ] && echo "$name"
}

# Sets $modes to the ways in which this host can pass the GPU through, in the order to try them.
list_modes() {
    modes=()
    if [ -n "${GPU_ACCESS-}" ]; then
        modes=("$GPU_ACCESS")
    elif is_jetson; then
        if [ "$runtime" = docker ]; then modes+=(runtime); fi
        if cdi_device >/dev/null; then modes+=(cdi); fi
        [ ${#modes[@]} -gt 0 ] || modes=(direct)
    elif [ -z "$gpu" ]; then
        modes=(direct)
    else
        local hook='' nvidia_runtime=''
        if [ "$runtime" = docker ]; then
            hook=$(command -v nvidia-container-runtime-hook)
            nvidia_runtime=$(docker info --format '{{json .Runtimes}}' 2>/dev/null | grep -o '"nvidia":')
        fi
        if [ -n "$hook$nvidia_runtime" ]; then modes+=(gpus); fi
        if cdi_device >/dev/null; then modes+=(cdi); fi
        if [ -n "$nvidia_runtime" ]; then modes+=(runtime); fi
        modes+=(direct)
    fi
}

# Adds the group of a device file to $gpu_flags, unless every user may open the device.
add_group_of() {
    [[ $(stat -L -c %A "$1") = *rw? ]] || gpu_flags+=(--group-add="$(stat -L -c %g "$1")")
}

# Adds the device files of the GPU to $gpu_flags.
add_devices() {
    [ -e /dev/nvidia-uvm ] || nvidia-modprobe -u -c 0
    local minor mig_rights='' name
    minor=$(nvidia-smi -q --id="$card" | awk '/Minor Number/ { print $NF }')
    if [ "$gpu" != "$card" ]; then
        mig_rights=$(awk -v g="gpu$minor/" 'index($1, g) == 1 { print "nvidia-caps/nvidia-cap" $2 }' \
            /proc/driver/nvidia-caps/mig-minors)
    fi
    for name in "nvidia$minor" $shared_devices $mig_rights; do
        [ -e "/dev/$name" ] || continue
        gpu_flags+=(--device="/dev/$name")
        add_group_of "/dev/$name"
    done
}

# Adds mounts of nvidia-smi and the driver's libraries to $gpu_flags. These lie beside the NVML that the loader finds.
# Debian spreads some over other folders, where the driver's version in a file's name tells them.
add_driver_libraries() {
    local cached loaded nvml library name file mounted=
    cached=$(PATH=$PATH:/sbin ldconfig -p | awk '/lib(cuda|nvidia-.*)\.so.* \(libc6,.*64/ { print $NF }')
    loaded=$(LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=libnvidia-ml.so.1 "$BASH" -c : 2>/dev/null | grep -o '/.*/libnvidia-ml\.so\.1')
    nvml=$(readlink -f "${loaded:-$(grep -m 1 libnvidia-ml.so.1 <<<"$cached")}")
    for library in "${nvml%/*}"/* $cached; do
        name=${library##*/}
        [[ $name =~ ^($driver_library)$ ]] || continue
        file=$(readlink -f "$library")
        [[ ${library%/*} = "${nvml%/*}" || $file = *.so.${nvml##*.so.} ]] || continue
        [[ -e $file && $mounted != */$name/* ]] || continue
        mounted+=/$name/
        gpu_flags+=(--volume="$file:$driver_folder/$name:ro")
    done
    for file in "${nvml%/*/*}/bin/nvidia-smi" /usr/bin/nvidia-smi; do
        [ -f "$file" ] || continue
        gpu_flags+=(--volume="$(readlink -f "$file"):/usr/bin/nvidia-smi:ro")
        break
    done
}

# Sets $gpu_flags to the flags of Docker or Podman for the mode in $access.
choose_gpu_flags() {
    local device
    case $access in
    gpus) gpu_flags=("${gpus_mode_flags[@]//@DEVICE@/${gpu:-all}}") ;;
    runtime) gpu_flags=("${runtime_mode_flags[@]//@DEVICE@/${gpu:-all}}") ;;
    cdi)
        device=$(cdi_device)
        gpu_flags=("${cdi_mode_flags[@]//@DEVICE@/${device:-all}}")
        ;;
    direct)
        gpu_flags=("${direct_mode_flags[@]}")
        if [ -n "$gpu" ]; then
            add_devices
            add_driver_libraries
        fi
        # In the other modes, NVIDIA's toolkit does this.
        if uses_compat_driver; then gpu_flags+=(--env="LD_LIBRARY_PATH=$compat_library_path"); fi
        ;;
    *) give_up "GPU_ACCESS is not one of gpus, cdi, runtime and direct." ;;
    esac
    if is_jetson; then
        for device in $jetson_devices; do
            [ ! -e "$device" ] || add_group_of "$device"
        done
    fi
}

# Pulls or loads the image into Docker or Podman, and sets $image to its name there.
fetch_image() {
    image=${pinned:-$image_id}
    if [ -n "$pinned" ]; then
        local insecure=
        if [ "$runtime" = podman ] && [ -n "$plain_http" ]; then insecure=--tls-verify=false; fi
        step "pull the image" "$runtime" pull --quiet $insecure "$pinned"
    elif ! "$runtime" image inspect "$image_id" >/dev/null 2>&1; then
        step "load the image" "$runtime" load --quiet --input "$here/image.tar"
        # Another kind of image store gives the image another id.
        image=$(sed -nE 's/^Loaded image.*[: @]([0-9a-f]{64})$/sha256:\1/p' "$work/step" | tail -n 1)
        image=${image:-$image_id}
        say loaded "$image"
    fi
}

# Creates the container in Docker or Podman, with the GPU in the mode in $access.
create_container() {
    local create=(podman create "${podman_flags[@]}")
    if [ "$runtime" = docker ]; then
        # The flags unset the proxy variables only if the client does not have them itself.
        create=(env "${proxy_variables[@]/#/--unset=}" docker create "${docker_flags[@]}")
    fi
    choose_gpu_flags
    container=$job
    quietly "${create[@]}" --name="$job" --volume="$work/suite:$suite_folder:ro" "${gpu_flags[@]}" "$image" "$start"
}

never_started() {
    [[ $("$runtime" inspect --format '{{.State.Status}}' "$job") =~ ^(created|configured|initialized)$ ]]
}

# Runs the suite in Docker or Podman. If the container does not start in one mode, the next is tried.
run_in_engine() {
    fetch_image
    list_modes
    local last_mode=${modes[${#modes[@]} - 1]}
    for access in "${modes[@]}"; do
        if create_container; then
            say image "$("$runtime" inspect --format '{{.Image}}' "$job")"
            run_suite "$runtime" start --attach "$job"
            if [ "$access" = "$last_mode" ] || ! never_started; then return; fi
        elif [ "$access" = "$last_mode" ]; then
            give_up "Could not create a container: $(tail -n 3 "$work/step")"
        fi
        say "refused_$access" "$(tail -n 3 "$work/step")"
        remove_container
    done
}

# Reports where a converted image came from, and the hash of its file.
say_converted() {
    say source "${pinned:-$archive_hash}"
    say converted "sha256:$(sha256sum <"$1" | cut -d' ' -f1)"
}

run_in_apptainer() {
    local source=docker-archive:$here/image.tar
    [ -z "$pinned" ] || source=docker://$pinned
    APPTAINER_TMPDIR=$work step "convert the image" apptainer build ${plain_http:+--no-https} "$work/image.sif" "$source"
    say_converted "$work/image.sif"
    # Nothing of the host's settings or folders is to stand in for the image's own.
    unset "${!APPTAINERENV_@}" "${!SINGULARITYENV_@}" APPTAINER_{BIND,BINDPATH,MOUNT} SINGULARITY_{BIND,BINDPATH}
    unset "${proxy_variables[@]}"
    # Apptainer puts the folder of the host's driver after this path.
    if uses_compat_driver; then export APPTAINERENV_LD_LIBRARY_PATH=$compat_library_path; fi
    access=nv
    run_suite apptainer "${apptainer_arguments[@]}" ${gpu:+--nv} \
        --bind="$work/suite:$suite_folder:ro" --bind="$work/scratch:$scratch_folder" "$work/image.sif" "$start"
}

run_in_pyxis() {
    [ -n "$pinned" ] || give_up "Pyxis takes its images from a registry alone."
    local name=${pinned#*/}
    ENROOT_ALLOW_HTTP=${plain_http:-no} step "convert the image" \
        enroot import --output "$work/image.sqsh" "docker://${pinned%%/*}#${name/@/:}"
    say_converted "$work/image.sqsh"
    # srun passes on only the last --container-mounts, so all mounts go into one.
    local mounts=$work/suite:$suite_folder:ro,$work/scratch:$scratch_folder flags=() flag
    for flag in "${pyxis_flags[@]}"; do
        case $flag in
        --container-mounts=*) mounts+=,${flag#*=} ;;
        *) flags+=("$flag") ;;
        esac
    done
    # Enroot hands these variables to NVIDIA's toolkit. They go by name, as a value has a comma.
    local variables=("${toolkit_variables[@]//@DEVICE@/${gpu:-void}}") names
    names=$(IFS=, && echo "${variables[*]%%=*}")
    access=enroot
    run_suite env "${variables[@]}" srun --export="$names" --container-env="$names" "${flags[@]}" \
        --container-image="$work/image.sqsh" --container-mounts="$mounts" "$start"
}

run_in_environment() {
    [ -x "$environment/bin/python" ] || give_up "There is no $environment/bin/python here."
    access=host
    run_suite bash "$work/suite/activate" "$environment"
}

here=$(cd "$(dirname "$0")" && pwd)
if [ -n "$result" ]; then
    echo "Running. Bring $here/$result back, for \`imagesmith import\`."
    has nvidia-smi || is_jetson || echo "warning: this host has no nvidia-smi, so the checks will find no GPU."
    exec 3>&1 >"$here/$result" 2>&1 || exit 3
fi
say job "$job"
say node "$(uname -n)"

container='' card='' gpu=''
work=$(mktemp -d "${TMPDIR:-/tmp}/imagesmith.XXXXXX") || give_up "Could not make a folder."
trap clean_up EXIT
trap 'give_up "The job was told to stop."' HUP INT TERM
mkdir -m 755 "$work/suite" && mkdir -m 1777 "$work/scratch" && suite "$work/suite" ||
    give_up "Could not unpack the suite."

gather_inputs
choose_runtime
if has nvidia-smi && ! is_jetson; then choose_gpu; fi
if [ -z "$pinned$environment" ]; then
    [ "$(sha256sum <"$here/image.tar")" = "$archive_hash  -" ] || give_up "image.tar is missing or damaged."
fi

case $runtime in
bash) run_in_environment ;;
docker | podman) run_in_engine ;;
apptainer) run_in_apptainer ;;
pyxis) run_in_pyxis ;;
*) give_up "RUNTIME is not one of docker, podman, apptainer and pyxis." ;;
esac
say end "$SECONDS"
