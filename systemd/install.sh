#!/usr/bin/env bash
# Installs edge-dms as a service on JetPack 6, 64-bit Raspberry Pi OS or Debian 12. Run it again to upgrade.
set -euo pipefail
umask 022

readonly INSTALL_DIR=/opt/edge-dms CONFIG_DIR=/etc/edge-dms ACCOUNT=edge-dms COMMANDS=(dms dms-calibrate)
readonly UNIT=/etc/systemd/system/edge-dms@.service
SCRIPT_DIR=$(dirname "$(readlink -f "$0")")
readonly SCRIPT_DIR

print_usage() {
    cat <<END
usage: sudo $0 [--name NAME] [--source SOURCE]
       sudo $0 --uninstall [--purge]

  --name NAME      the camera's name: it gets $CONFIG_DIR/NAME.yaml and the unit edge-dms@NAME (default: cab)
  --source SOURCE  the camera, for a new file: a /dev path, jetson-csi, pi-libcamera or a URL (default: /dev/video0)
  --uninstall      remove the program and its units; keep the settings, camera profiles and events
  --purge          with --uninstall: remove those too, and the user $ACCOUNT
END
}

exit_with_error() {
    echo "install.sh: error: $*" >&2
    exit 1
}

is_systemd_running() { [[ -d /run/systemd/system ]]; }

install_packages() {
    local required=(python3-venv gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-tools) missing=() package
    # JetPack ships its own OpenCV, and only one package may provide cv2.
    /usr/bin/python3 -c 'import cv2' 2>/dev/null || required+=(python3-opencv)
    [[ ! -e /etc/rpi-issue ]] || required+=(gstreamer1.0-libcamera)
    [[ ! -e /etc/nv_tegra_release ]] || required+=(python3-dev g++)
    for package in "${required[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    if ((${#missing[@]})); then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
}

# Installs into a new directory, so that a failure leaves the running release unchanged.
install_program() {
    mkdir -p "$INSTALL_DIR"
    release=$(mktemp -d "$INSTALL_DIR/release-XXXXXX")
    trap 'rm -rf "$release"; echo "install.sh: error: the installation failed. Any previous release is unchanged." >&2' EXIT
    chmod 755 "$release"
    /usr/bin/python3 -m venv --system-site-packages "$release"
    local pip=("$release/bin/pip" install --quiet --disable-pip-version-check) requirements
    # The copy has only the packages that a board needs. Hatchling omits the absent ones from the wheel.
    mkdir "$release/source"
    cp -r "$SCRIPT_DIR"/../{pyproject.toml,README.md,edge,common,calibration} "$release/source"
    "${pip[@]}" --no-deps "$release/source"
    rm -rf "$release/source"
    cp -r "$SCRIPT_DIR/../docs" "$release/docs"
    # OpenCV's wheel is excluded because it has no GStreamer. The system's OpenCV requires the system's major numpy version.
    requirements=$("$release/bin/python" -I - <<'END'
import importlib.metadata
import re

import numpy

for line in importlib.metadata.requires("edge-dms"):
    requirement, _, marker = line.partition(";")
    if not requirement.startswith("opencv") and (not marker or re.search(r"\b(daemon|calibration)\b", marker)):
        print(requirement)
print(f"numpy=={numpy.__version__.partition('.')[0]}.*")
END
    )
    "${pip[@]}" --no-warn-conflicts --requirement <(echo "$requirements")
    if [[ -e /etc/nv_tegra_release ]]; then
        PATH=/usr/local/cuda/bin:$PATH "${pip[@]}" "pycuda>=2025.1.2" ||
            echo "install.sh: warning: pycuda did not build, so the CPU is used. Run \`dms doctor\` for details." >&2
    fi
    "$release/bin/python" -I -c 'import edge.daemon.process, edge.daemon.sinks.can_bus, edge.daemon.sinks.mqtt'
    ln -sfn "$release" "$INSTALL_DIR/next"
    mv -T "$INSTALL_DIR/next" "$INSTALL_DIR/current"
    trap - EXIT
    for command in "${COMMANDS[@]}"; do
        ln -sfn "$INSTALL_DIR/current/bin/$command" "/usr/local/bin/$command"
    done
}

install_account() {
    getent passwd "$ACCOUNT" >/dev/null ||
        useradd --system --user-group --home-dir /var/lib/edge-dms --no-create-home --shell /usr/sbin/nologin "$ACCOUNT"
    # These groups give access to the camera, the GPU and a buzzer. Not every board has all of them.
    for group in video render gpio audio; do
        ! getent group "$group" >/dev/null || usermod --append --groups "$group" "$ACCOUNT"
    done
}

install_config() {
    local config=$CONFIG_DIR/$name.yaml
    mkdir -p "$CONFIG_DIR/cameras"
    if [[ -e $config ]]; then
        echo "Kept $config${camera:+, with its own camera.source}."
        return
    fi
    # The mode is restrictive because passwords may be added to the file.
    install -m 640 -g "$ACCOUNT" /dev/null "$config.new"
    CAMERA=${camera:-/dev/video0} "$INSTALL_DIR/current/bin/python" -I - "$SCRIPT_DIR/example.yaml" >"$config.new" <<'END'
import json, os, pathlib, sys

print(pathlib.Path(sys.argv[1]).read_text().replace("/dev/video0", json.dumps(os.environ["CAMERA"]), 1), end="")
END
    if ! "$INSTALL_DIR/current/bin/dms" daemon --config "$config.new" --check >/dev/null; then
        rm "$config.new"
        exit_with_error "invalid --source. Run this again with a /dev path, jetson-csi, pi-libcamera or a URL."
    fi
    mv "$config.new" "$config"
}

install_all() {
    [[ $(getconf LONG_BIT) == 64 ]] || exit_with_error "ONNX Runtime needs a 64-bit system. Install the 64-bit image."
    /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        exit_with_error "this needs the system's Python to be 3.10 or later, as in JetPack 6 and Raspberry Pi OS Bookworm."
    install_packages
    install_program
    install_account
    install -m 644 "$SCRIPT_DIR/edge-dms@.service" "$UNIT"
    # An upgrade adds a camera only if --name or --source is given.
    if [[ -n $name$camera ]] || ! compgen -G "$CONFIG_DIR/*.yaml" >/dev/null; then
        name=${name:-cab}
        install_config
        systemctl --quiet enable "edge-dms@$name"
    elif ! compgen -G '/etc/systemd/system/*.wants/edge-dms@*.service' >/dev/null; then
        for config in "$CONFIG_DIR"/*.yaml; do # No unit is enabled, as after --uninstall.
            systemctl --quiet enable "edge-dms@$(basename "$config" .yaml)"
        done
    fi
    if is_systemd_running; then
        systemctl daemon-reload
        # These do not block, because the first start on a Jetson builds engines for minutes.
        systemctl --no-block try-restart 'edge-dms@*'
        for link in /etc/systemd/system/multi-user.target.wants/edge-dms@*.service; do
            systemctl --no-block start "${link##*/}"
        done
    fi
    find "$INSTALL_DIR" -maxdepth 1 -name 'release-*' ! -path "$release" -exec rm -rf {} +
    echo "Installed. Settings are in $CONFIG_DIR. Next: sudo dms status"
}

uninstall_all() {
    ! is_systemd_running || systemctl stop 'edge-dms@*'
    rm -f /etc/systemd/system/*.wants/edge-dms@*.service "$UNIT"
    ! is_systemd_running || systemctl daemon-reload
    for command in "${COMMANDS[@]}"; do
        [[ $(readlink "/usr/local/bin/$command") != "$INSTALL_DIR"/* ]] || rm "/usr/local/bin/$command"
    done
    rm -rf "$INSTALL_DIR" /var/cache/edge-dms /run/edge-dms
    if ((purge)); then
        rm -rf "$CONFIG_DIR" /var/lib/edge-dms
        ! getent passwd "$ACCOUNT" >/dev/null || userdel "$ACCOUNT"
        ! getent group "$ACCOUNT" >/dev/null || groupdel "$ACCOUNT"
        echo "Removed, with its settings and events. The system packages that it installed stay."
    else
        echo "Removed. $CONFIG_DIR and /var/lib/edge-dms are kept; --purge removes them."
    fi
}

name='' camera='' uninstall=0 purge=0
while (($#)); do
    case $1 in
    --name) name=${2:?--name needs a value} && shift ;;
    --source) camera=${2:?--source needs a value} && shift ;;
    --uninstall) uninstall=1 ;;
    --purge) purge=1 ;;
    -h | --help) print_usage && exit ;;
    *) print_usage >&2 && exit 2 ;;
    esac
    shift
done
[[ $name =~ ^[A-Za-z0-9_-]{0,32}$ ]] || exit_with_error "invalid --name; expected at most 32 letters, digits, - and _."
((uninstall || !purge)) || exit_with_error "--purge requires --uninstall."
((EUID == 0)) || exit_with_error "run this with sudo."
if ((uninstall)); then uninstall_all; else install_all; fi
