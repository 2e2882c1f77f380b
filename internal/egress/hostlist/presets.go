package hostlist

import "strings"

// PresetPrefix starts a name that stands for a group of hosts, as in "preset:npm".
const PresetPrefix = "preset:"

// The presets that are more than a list of hosts.
const (
	PresetNPM    = "npm"
	PresetPyPI   = "pypi"
	PresetGo     = "go"
	PresetCrates = "crates"
	PresetGit    = "git-remotes"
)

// PresetNames lists the presets.
func PresetNames() []string {
	return []string{PresetNPM, PresetPyPI, PresetGo, PresetCrates, "rubygems", "maven", "nuget", "packagist", "conda", "apt", PresetGit}
}

// Preset returns the usual hosts of a preset, or nil.
func Preset(name string) []string {
	var hosts string
	switch name {
	case PresetNPM:
		hosts = "registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com jsr.io npm.jsr.io"
	case PresetPyPI:
		hosts = "pypi.org files.pythonhosted.org upload.pypi.org"
	case PresetGo:
		// The module proxy sends large downloads on to Google's storage.
		hosts = "proxy.golang.org sum.golang.org storage.googleapis.com"
	case PresetCrates:
		hosts = "crates.io index.crates.io static.crates.io"
	case "rubygems":
		hosts = "rubygems.org index.rubygems.org"
	case "maven":
		hosts = "repo.maven.apache.org repo1.maven.org plugins.gradle.org plugins-artifacts.gradle.org services.gradle.org"
	case "nuget":
		hosts = "api.nuget.org www.nuget.org globalcdn.nuget.org"
	case "packagist":
		hosts = "packagist.org repo.packagist.org api.github.com codeload.github.com"
	case "conda":
		hosts = "conda.anaconda.org repo.anaconda.com prefix.dev"
	case "apt":
		hosts = "deb.debian.org security.debian.org archive.ubuntu.com security.ubuntu.com ports.ubuntu.com"
	case PresetGit:
		hosts = "github.com ssh.github.com lfs.github.com github-cloud.githubusercontent.com gitlab.com altssh.gitlab.com " +
			"bitbucket.org codeberg.org git.sr.ht dev.azure.com ssh.dev.azure.com"
	default:
		return nil
	}
	return strings.Fields(hosts)
}
