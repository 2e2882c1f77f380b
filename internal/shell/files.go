package shell

import (
	"path"
	"strings"
)

// maxPath is the longest path that the kernel takes.
const maxPath = 4096

// file is what the command itself has put at a path.
type file struct {
	content value
	// origin is the path that it is a copy of or, with link, points to.
	origin string
	link   bool
	pipe   bool
}

func (a *analyzer) track(path string, f file) {
	if path == Unknown || path == "/dev/null" {
		return
	}
	if a.files == nil {
		a.files = map[string]file{}
	}
	a.files[path] = f
}

func (a *analyzer) store(to sink, out value) {
	if to.appends {
		out = a.join([]value{a.files[to.path].content, out}, "")
	}
	a.track(to.path, file{content: out})
}

// content returns what reading a resolved path gives.
func (a *analyzer) content(path value) value {
	switch f, tracked := a.files[path.text]; {
	case isStdin(path.text):
		return a.stdin
	case path.text == "/dev/null":
		return value{}
	case f.pipe:
		return f.content
	case tracked && f.content.text != "":
		return value{f.content.text, f.content.marks | markFile}
	}
	return value{Unknown, markFile}
}

func isStdin(path string) bool {
	return path == "/dev/stdin" || path == "/dev/fd/0" || path == "/proc/self/fd/0"
}

// absolute joins name to dir and cleans it. What has no known start is just unknown.
func (a *analyzer) absolute(dir, name value) value {
	switch {
	case strings.HasPrefix(name.text, "/"):
	case strings.HasPrefix(name.text, Unknown) || dir.text == Unknown:
		return unknown
	default:
		name = value{dir.text + "/" + name.text, dir.marks | name.marks}
	}
	a.spend(len(name.text))
	return value{path.Clean(name.text), name.marks & markGlob}
}

// resolve returns the one spelling of a path that rules are written against.
func (a *analyzer) resolve(dir, name value) value {
	return a.resolveLinks(a.absolute(dir, name), true)
}

// resolveLinks follows the links that the command made, and the sandbox's own.
func (a *analyzer) resolveLinks(p value, followLast bool) value {
	for _, root := range [...]string{"/proc/self/root", "/proc/1/root", "/proc/" + Unknown + "/root"} {
		if Within(p.text, root) {
			p.text = path.Clean("/" + p.text[len(root):])
		}
	}
	if a.alias != "" && Within(p.text, a.alias) {
		p.text = Workspace + p.text[len(a.alias):]
	}
	if len(a.files) == 0 || len(p.text) > maxPath {
		return p
	}
	for end := len(p.text); end > 0; end = strings.LastIndexByte(p.text[:end], '/') {
		a.spend(end / 8)
		if f := a.files[p.text[:end]]; f.link && (followLast || end < len(p.text)) {
			return p.with(path.Clean(f.origin + p.text[end:]))
		}
	}
	return p
}

func isSystemDir(dir string) bool {
	switch path.Clean(dir) {
	case "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin":
		return true
	}
	return false
}
