// Package toolchain finds what a sandbox must show for the programs on a PATH to work.
//
// It works by allowlist. Tools keep credentials beside their programs, so a folder next to a
// PATH entry is shown only when it is a known part of a recognised installation.
package toolchain

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// maxLoosePrograms bounds the programs shown, one mount each, from a PATH entry that is not a
// folder made for programs.
const maxLoosePrograms = 32

// Set is the part of the host that every sandbox shows read-only.
type Set struct {
	// Entries are the system folders and the toolchains.
	Entries []pathset.Entry
	// Secrets are the usual credential files that lie inside Entries, and must be masked.
	Secrets []string
	// Path lists the absolute entries of PATH, shown or not.
	Path []string
	// Env points tools at parts that they would look for in the home folder.
	Env map[string]string
}

type finder struct {
	Set
	environ map[string]string
	home    string
	system  []pathset.Entry
	scanned map[string]bool
}

// Discover inspects the PATH in environ. It only reads folders, and runs nothing.
func Discover(environ []string) Set {
	f := finder{Env: map[string]string{}, environ: map[string]string{}, scanned: map[string]bool{}}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		f.environ[name] = value
	}
	f.home, _ = filepath.EvalSymlinks(cmp.Or(f.environ["HOME"], "/"))
	for _, dir := range []string{"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store",
		"/var/lib/dpkg", "/sys/devices/system/cpu"} {
		f.show(dir)
	}
	f.system = slices.Clone(f.Entries)

	for _, dir := range filepath.SplitList(cmp.Or(f.environ["PATH"], "/usr/local/bin:/usr/bin:/bin")) {
		if dir = filepath.Clean(dir); filepath.IsAbs(dir) && !slices.Contains(f.Path, dir) {
			f.Path = append(f.Path, dir)
			f.addPathEntry(dir)
		}
	}
	f.addHomes()
	f.Entries = pathset.Minimal(f.Entries)
	for _, e := range f.Entries {
		if e.Target == "" && !pathset.Covers(f.system, e.Path) {
			f.Secrets = append(f.Secrets, match(e.Path, ".env", ".env.*", ".git-credentials", ".netrc", ".npmrc", ".pypirc", "credentials*")...)
		}
	}
	f.Secrets = append(f.Secrets, match("/", "etc/npmrc", "usr/etc/npmrc", "usr/local/etc/npmrc")...)
	return f.Set
}

// follow shows the symlinks in path and returns where they lead, or "" if that is nowhere or
// is not to be shown.
func (f *finder) follow(path string) string {
	entries, err := pathset.Trace(path)
	if err != nil || !filepath.IsAbs(path) {
		return ""
	}
	links, resolved := entries[:len(entries)-1], entries[len(entries)-1].Path
	if f.tooWide(resolved) {
		return ""
	}
	f.Entries = append(f.Entries, links...)
	if !slices.ContainsFunc(links, f.couldBePlanted) {
		return resolved
	}
	for _, prefix := range []string{resolved, filepath.Dir(resolved), filepath.Dir(filepath.Dir(resolved))} {
		f.addInstallation(prefix)
	}
	if pathset.Covers(f.Entries, resolved) {
		return resolved
	}
	return ""
}

// couldBePlanted reports whether a symlink may lie in a workspace, as a virtualenv's do. An
// earlier job could have aimed it anywhere, so it counts only if it leads to an installation.
func (f *finder) couldBePlanted(link pathset.Entry) bool {
	return !pathset.Covers(f.system, link.Path) && !strings.HasPrefix(link.Path, f.home+"/.") &&
		!pathset.Within(link.Path, "/nix", "/run") &&
		!slices.Contains([]string{"/", "/home", "/opt", f.home, f.home + "/bin"}, filepath.Dir(link.Path))
}

// tooWide reports whether path holds a home folder or is a place that is never a toolchain.
func (f *finder) tooWide(path string) bool {
	return pathset.Within(f.home, path) || slices.Contains([]string{"/", "/home", "/tmp", "/var", "/run"}, path) ||
		pathset.Within(path, "/proc", "/dev")
}

// show adds a whole file or folder, and reports whether it could.
func (f *finder) show(path string) bool {
	resolved := f.follow(path)
	if resolved != "" {
		f.Entries = append(f.Entries, pathset.Entry{Path: resolved})
	}
	return resolved != ""
}

func (f *finder) addPathEntry(dir string) {
	if dir = f.follow(dir); dir == "" {
		return
	}
	if slices.Contains([]string{"bin", "sbin", ".bin", "shims", "condabin"}, filepath.Base(dir)) || pathset.Covers(f.system, dir) {
		f.show(dir)
		f.addInstallation(filepath.Dir(dir))
		f.addLinkedPrograms(dir)
		return
	}
	programs := slices.DeleteFunc(match(dir, "[^.]*"), func(path string) bool { return !isProgram(path) })
	for _, program := range programs[:min(len(programs), maxLoosePrograms)] {
		f.addProgram(program)
	}
}

// addLinkedPrograms shows the programs that the symlinks in dir lead to.
func (f *finder) addLinkedPrograms(dir string) {
	// The distribution's own folders are large, and link only among themselves.
	if f.scanned[dir] || dir == "/usr/bin" || dir == "/usr/sbin" {
		return
	}
	f.scanned[dir] = true
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if path := filepath.Join(dir, file.Name()); file.Type()&os.ModeSymlink != 0 && isProgram(path) {
			f.addProgram(path)
		}
	}
}

// addProgram shows one program, and the installation that it belongs to.
func (f *finder) addProgram(path string) {
	if path = f.follow(path); path == "" || pathset.Covers(f.system, path) {
		return
	}
	f.show(path)
	if before, _, ok := strings.Cut(path, "/node_modules/"); ok {
		f.show(before + "/node_modules")
	} else if dir := filepath.Dir(path); filepath.Base(dir) == "bin" {
		f.addInstallation(filepath.Dir(dir))
	}
}

// addInstallation shows the known parts of whatever is installed under prefix.
func (f *finder) addInstallation(prefix string) {
	if f.scanned[prefix] || f.tooWide(prefix) || pathset.Covers(f.system, prefix) {
		return
	}
	f.scanned[prefix] = true
	for _, layout := range layouts() {
		if slices.ContainsFunc(layout.marks, func(mark string) bool { return match(prefix, mark) == nil }) {
			continue
		}
		for _, part := range match(prefix, layout.parts...) {
			f.show(part)
		}
		f.addLinkedPrograms(filepath.Join(prefix, "bin"))
	}
}

// addHomes shows what tools keep away from PATH.
func (f *finder) addHomes() {
	inHome := func(name string) string { return filepath.Join(f.home, name) }
	if rustup := cmp.Or(f.environ["RUSTUP_HOME"], inHome(".rustup")); f.onPath("cargo") && match(rustup, "toolchains") != nil && f.show(rustup) {
		f.Env["RUSTUP_HOME"] = rustup
	}
	gopath, _, _ := strings.Cut(cmp.Or(f.goSetting("GOPATH"), inHome("go")), ":")
	if modules := cmp.Or(f.goSetting("GOMODCACHE"), gopath+"/pkg/mod"); f.onPath("go") && f.show(modules) {
		f.Env["GOMODCACHE"] = modules
		// Clones of private modules may have a token in their remote's address.
		f.Secrets = append(f.Secrets, match(modules, "cache/vcs")...)
	}
	if java := f.follow(f.environ["JAVA_HOME"]); java != "" {
		if f.addInstallation(java); pathset.Covers(f.Entries, java) {
			f.Env["JAVA_HOME"] = java
		}
	}
	if slices.ContainsFunc(match(inHome(".local"), "lib/python3*"), func(lib string) bool { return pathset.Covers(f.Entries, lib) }) {
		f.Env["PYTHONUSERBASE"] = inHome(".local")
	}
	for _, name := range []string{"PYENV_ROOT", "RBENV_ROOT", "NODENV_ROOT"} {
		if root := f.environ[name]; pathset.Covers(f.Entries, root+"/versions") {
			f.Env[name] = root
		}
	}
}

// goSetting returns a variable as the go command sees it, `go env -w` included.
func (f *finder) goSetting(name string) string {
	if value := f.environ[name]; value != "" {
		return value
	}
	saved, _ := os.ReadFile(cmp.Or(f.environ["GOENV"], cmp.Or(f.environ["XDG_CONFIG_HOME"], f.home+"/.config")+"/go/env"))
	for line := range strings.Lines(string(saved)) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (f *finder) onPath(program string) bool {
	return slices.ContainsFunc(f.Path, func(dir string) bool { return isProgram(filepath.Join(dir, program)) })
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// match returns the paths under dir that match a pattern. The name of dir is taken literally.
func match(dir string, patterns ...string) []string {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(dir)
	var paths []string
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join(literal, pattern))
		paths = append(paths, found...)
	}
	return paths
}
