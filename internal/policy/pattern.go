package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/shell"
)

// names is a list of globs over plain text, where "!" starts an exception. A list of nothing but
// exceptions takes all else, so an empty one takes everything.
type names struct {
	include, exclude []string
}

func newNames(globs []string) (n names, err error) {
	for _, glob := range globs {
		if _, err := path.Match(glob, ""); err != nil {
			return n, fmt.Errorf("%q is not a valid pattern", glob)
		}
		if exception, ok := strings.CutPrefix(glob, "!"); ok {
			n.exclude = append(n.exclude, exception)
		} else {
			n.include = append(n.include, glob)
		}
	}
	return n, nil
}

func (n *names) empty() bool { return n.include == nil && n.exclude == nil }

// take reports whether one of texts is included and none is an exception.
func (n *names) take(texts ...string) bool {
	return (n.include == nil || anyFits(n.include, texts)) && !anyFits(n.exclude, texts)
}

func anyFits(globs, texts []string) bool {
	for _, text := range texts {
		for _, glob := range globs {
			if fits(glob, text) {
				return true
			}
		}
	}
	return false
}

func hasWildcard(glob string) bool {
	for i := range len(glob) {
		if c := glob[i]; c == '*' || c == '?' || c == '[' || c == '\\' {
			return true
		}
	}
	return false
}

// fits matches text against a glob whose wildcards also match slashes.
func fits(glob, text string) bool {
	if !hasWildcard(glob) {
		return glob == text
	}
	ok, _ := path.Match(strings.ReplaceAll(glob, "/", "\x01"), strings.ReplaceAll(text, "/", "\x01"))
	return ok
}

// paths is a list of path patterns, where ** stands for any number of folders and "!" starts an
// exception. A relative pattern starts at the workspace.
type paths struct {
	include, exclude []pathPattern
}

type pathPattern struct {
	parts []string
	// prefix is the part before the first wildcard.
	prefix string
	// tree says that the pattern is prefix and all under it.
	tree bool
}

func newPaths(globs []string) (p paths, err error) {
	for _, glob := range globs {
		glob, exception := strings.CutPrefix(glob, "!")
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return p, fmt.Errorf("%q is not a valid pattern", glob)
		}
		if glob != "/" && strings.HasSuffix(glob, "/") {
			glob += "**"
		}
		if shell.Within(glob, "~") {
			glob = shell.Home + glob[1:]
		} else if !path.IsAbs(glob) {
			glob = shell.Workspace + "/" + glob
		}
		glob = path.Clean(glob)
		pattern := pathPattern{parts: strings.FieldsFunc(glob, func(r rune) bool { return r == '/' }), prefix: glob}
		if wild := strings.IndexAny(glob, `*?[\`); wild >= 0 {
			pattern.prefix = strings.TrimSuffix(glob[:wild], "/")
			pattern.tree = glob == pattern.prefix+"/**"
		}
		if exception {
			p.exclude = append(p.exclude, pattern)
		} else {
			p.include = append(p.include, pattern)
		}
	}
	if p.include == nil && p.exclude != nil {
		p.include = []pathPattern{{parts: []string{"**"}}}
	}
	return p, nil
}

// reach says how generously a path is taken to match.
type reach struct {
	glob    bool // its wildcards may stand for what the pattern names
	subtree bool // what the pattern names may lie under it
}

func (p *paths) has(name string) bool { return p.take(name, reach{}) }

func (p *paths) take(name string, r reach) bool {
	return name != shell.Unknown && !matchAny(p.exclude, name, reach{}) && matchAny(p.include, name, r)
}

// touchedBy reports whether an access may concern one of the paths.
func (p *paths) touchedBy(access shell.Access) bool {
	name, r := access.Path, reach{glob: access.Glob, subtree: access.Recursive && access.Op >= shell.OpDelete}
	if p.include == nil {
		return false
	}
	if !access.Glob {
		return p.take(name, r)
	}
	dir, base := path.Split(name)
	everything := strings.Trim(base, "*?.[!^]") == "" && strings.Contains(base, "*")
	switch {
	case everything && access.Op == shell.OpRead && base[0] != '.':
		// Reading all of a folder is not taken to aim at one file in it.
		return p.take(name, reach{}) || p.take(dir+shell.Unknown, r)
	case everything && access.Op != shell.OpWrite:
		// Emptying a folder is as good as removing it.
		return p.take(name, r) || p.take(path.Clean(dir), reach{glob: true})
	}
	return p.take(name, r)
}

func matchAny(patterns []pathPattern, name string, r reach) bool {
	for i := range patterns {
		pattern := &patterns[i]
		if pattern.tree && shell.Within(name, pattern.prefix) {
			return true
		}
		if (r.glob || strings.HasPrefix(name, pattern.prefix) || r.subtree && strings.HasPrefix(pattern.prefix, name)) &&
			matchParts(pattern.parts, name[1:], r) {
			return true
		}
	}
	return false
}

// matchParts backtracks to the latest ** only, which keeps it linear in the path.
func matchParts(parts []string, name string, r reach) bool {
	i, starIndex, starName := 0, -1, ""
	for name != "" {
		head, tail, _ := strings.Cut(name, "/")
		switch {
		case i < len(parts) && parts[i] == "**":
			if i++; i == len(parts) {
				return true
			}
			starIndex, starName = i, name
		case i < len(parts) && matchPart(parts[i], head, r.glob):
			i, name = i+1, tail
		case starIndex < 0:
			return false
		default:
			_, starName, _ = strings.Cut(starName, "/")
			i, name = starIndex, starName
		}
	}
	if r.subtree && starIndex < 0 {
		return true
	}
	return !slices.ContainsFunc(parts[i:], func(part string) bool { return part != "**" })
}

// maxName is the longest name that a file can have.
const maxName = 255

func matchPart(pattern, name string, glob bool) bool {
	if fits(pattern, name) {
		return true
	}
	if !glob || len(name) > maxName || pattern[0] == '.' && name[0] != '.' || hasWildcard(pattern) {
		return false
	}
	return fits(strings.ReplaceAll(name, "[!", "[^"), pattern)
}
