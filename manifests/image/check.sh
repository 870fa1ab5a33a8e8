#!/bin/sh
# Assembles the Dockerfile's image with no container engine, and runs its entry point as its user,
# with nothing but the image's files in sight. Run it from the workspace's root.
# Usage: [CRANE=crane] [PROFILE=dev] check.sh
set -eu
crane=${CRANE:-crane}
. manifests/image/scratch.sh
. manifests/image/dockerfile.sh

user=$(instruction USER)
entrypoint=$(instruction ENTRYPOINT)
if ! echo "$user" | grep -Eqx '[1-9][0-9]*:[1-9][0-9]*'; then
    echo "the Dockerfile's USER must be a numeric UID:GID other than root's, not '$user'" >&2
    exit 1
fi

# The build sees only the paths on the ! lines of .dockerignore. A fixed place lets cargo reuse its work.
mkdir -p "${CARGO_TARGET_DIR:=target}/image"
cache=$(cd "$CARGO_TARGET_DIR/image" && pwd)
rm -rf "$cache/context"
mkdir "$cache/context"
sed -n 's/^!//p' .dockerignore | tar -cf - -T - | tar -xf - -C "$cache/context"
(cd "$cache/context" && CARGO_TARGET_DIR=$cache/build manifests/image/stage.sh "${PROFILE:-dev}" "$work/layer")

start_registry "$crane"
image=$registry/fleetgate:check
export DOCKER_CONFIG="$work"
assemble "$crane" "$work/layer" "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "$image"
"$crane" validate --remote "$image"
mkdir -m 755 "$work/root"
"$crane" export "$image" - | tar -xpf - -C "$work/root"

inside() {
    if [ "$(id -u)" = 0 ]; then
        chroot --userspec="$user" "$work/root" "$@"
    else
        unshare --map-user="${user%:*}" --map-group="${user#*:}" --root="$work/root" "$@"
    fi
}
version=$(inside "$entrypoint" --version)
expected="fleetgate $(sed -n 's/^appVersion: //p' manifests/chart/Chart.yaml)"
if [ "$version" != "$expected" ]; then
    echo "the image holds '$version', but the chart installs '$expected'" >&2
    exit 1
fi
inside "$entrypoint" crds | grep -q 'name: workloadclusters.fleetgate.dev'
agent=$(sed -n 's/^ *command: \[\(.*\)\]$/\1/p' manifests/agent/deployment.yaml)
tag=$(sed -n 's/^ *image: fleetgate://p' manifests/agent/deployment.yaml)
if [ "$(inside "$agent" --version)" != "fleetgate-agent $tag" ]; then
    echo "the image does not hold the agent that manifests/agent runs, $agent of version $tag" >&2
    exit 1
fi
if ! grep -qx " *image: fleetgate:$tag" manifests/nameserver/nameserver.yaml; then
    echo "manifests/nameserver does not run version $tag" >&2
    exit 1
fi
echo "$version runs from the image as $user"
