# shellcheck shell=bash
# What the release's shell scripts share. docs/releasing.md describes the scripts.
set -euo pipefail
export LC_ALL=C

release=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck disable=SC2034 # The scripts that source this file use these.
{
  root=$(cd "$release/../.." && pwd)
  platforms=(darwin-amd64 darwin-arm64 linux-amd64 linux-arm64)
}

fail() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

usage() {
  printf 'usage: %s %s\n' "${0##*/}" "$*" >&2
  exit 2
}

need_programs() {
  local program
  for program; do
    command -v "$program" >/dev/null || fail "$program is not on PATH; docs/releasing.md says how to install it"
  done
}

# need_file FILE FIX
need_file() {
  [[ -f $1 ]] || fail "'$1' is not a file; $2"
}

# Sets $scratch to a new folder inside the given one, and removes it on exit. A result that is written there and then
# moved up appears whole or not at all.
make_scratch_in() {
  [[ -d $1 ]] || fail "'$1' is not a folder; create it first"
  scratch=$(mktemp -d "$(cd -- "$1" && pwd)/.partial.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
}

# Checks that the variable of this name holds a registry and a path, without a tag.
need_repository() {
  local form='^(localhost|[a-z0-9-]+(\.[a-z0-9-]+)+)(:[0-9]+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)+$'
  [[ ${!1-} =~ $form ]] || fail "$1 is '${!1-}'; set it to REGISTRY/PATH, in lower case and without a tag"
}

# The chart is pushed with the image's login, and under the same tag, which it must not take over.
need_chart_repository_or_none() {
  [[ -n ${CHART_REPOSITORY-} ]] || return 0
  need_repository CHART_REPOSITORY
  [[ $CHART_REPOSITORY == "${IMAGE_REPOSITORY%%/*}"/* && $CHART_REPOSITORY/tideline != "$IMAGE_REPOSITORY" ]] ||
    fail "the chart would go to '$CHART_REPOSITORY/tideline'; set CHART_REPOSITORY to another path in the image's" \
      "registry, such as ${IMAGE_REPOSITORY%/*}/charts"
}

need_project_url() {
  [[ ${PROJECT_URL-} =~ ^https?://[A-Za-z0-9.:-]+(/[A-Za-z0-9._-]+)+$ ]] ||
    fail "PROJECT_URL is '${PROJECT_URL-}'; set it to the repository's page, as https://HOST/OWNER/NAME"
}

# Checks that a folder is what `assemble` made, and that no file in it has changed since.
need_assembled() {
  need_file "$1/SHA256SUMS" "give the folder that deploy/release/assemble made"
  (cd -- "$1" && sha256sum --check --quiet --strict SHA256SUMS) ||
    fail "the files in '$1' do not match their checksums; assemble the release again"
}

# Prints the digest of the image that an OCI archive holds.
digest_of() {
  skopeo inspect --raw "oci-archive:$1" | sha256sum | sed 's/^/sha256:/; s/ .*//'
}

# A registry on this machine is a rehearsal, and needs no TLS.
is_loopback() {
  [[ $1 =~ ^(localhost|127\.0\.0\.1)[:/] ]]
}

# Logs skopeo, helm and cosign in to the registry of $IMAGE_REPOSITORY, if a password is given. The login is kept in
# $scratch, so it ends with the script. Sets $tls_verify for skopeo.
log_in() {
  tls_verify=true
  if is_loopback "$IMAGE_REPOSITORY"; then tls_verify=false; fi
  [[ -n ${REGISTRY_PASSWORD-} ]] || return 0
  [[ -n ${REGISTRY_USERNAME-} ]] || fail "REGISTRY_PASSWORD is set without REGISTRY_USERNAME; set both or neither"
  export DOCKER_CONFIG=$scratch REGISTRY_AUTH_FILE=$scratch/config.json HELM_REGISTRY_CONFIG=$scratch/config.json
  printf %s "$REGISTRY_PASSWORD" |
    skopeo login --tls-verify="$tls_verify" --username="$REGISTRY_USERNAME" --password-stdin "${IMAGE_REPOSITORY%%/*}"
}
