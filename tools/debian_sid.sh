# Sourced by the scripts that take packages from Debian's unstable suite, which has ROCm. Nothing is installed.

# open_sid DIRECTORY: gives apt a state of its own there, on the mirror that serves this machine's release.
open_sid() {
    local release mirror
    release=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" "Component: main" |
        sed -n 1p)
    [ -n "$mirror" ] || { echo "apt has no mirror for this machine's release" >&2; return 1; }
    sid=$1
    mkdir -p "$sid"/{lists/partial,archives/partial,none}
    echo "deb $mirror sid main" >"$sid/sources.list"
    : >"$sid/status"
    cat >"$sid/apt.conf" <<END
Dir { State "$sid"; Cache "$sid"; Log "$sid"; };
Dir::State { Lists "$sid/lists"; Status "$sid/status"; };
Dir::Etc { SourceList "$sid/sources.list"; SourceParts "$sid/none"; };
Dir::Etc { Preferences "$sid/none/none"; PreferencesParts "$sid/none"; };
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
// The machine's hooks would change its own caches.
#clear APT::Update;
END
    in_sid apt-get update --error-on=any
}

# in_sid apt-get|apt-cache ARGUMENT...: packages land in $sid/archives.
in_sid() {
    (cd "$sid/archives" && "$1" -c "$sid/apt.conf" -qq "${@:2}")
}

# unpack_sid DIRECTORY: unpacks all that was downloaded, lists the versions, and removes apt's state.
unpack_sid() {
    local package
    for package in "$sid"/archives/*.deb; do
        dpkg-deb -x "$package" "$1" && dpkg-deb -W "$package" || return
    done >"$sid/versions"
    mv "$sid/versions" "$1" && rm -r "$sid"
}
