package policy

import (
	"path"
	"strings"

	"github.com/sluice/sluice/internal/shell"
)

// maxGitIncludes bounds the files that are read for one repository.
const maxGitIncludes = 64

// steering is where a repository's settings send git for hooks and for more settings. Its paths
// are relative to the workspace.
type steering struct {
	hooks, includes map[string]bool
}

// isHook takes in the folder above one named _, to which husky's hooks pass on.
func (s *steering) isHook(dir, base string) bool {
	if s.hooks == nil {
		return false
	}
	if isHookName(base) {
		return s.hooks[path.Clean(dir)] || s.hooks[path.Join(dir, "_")]
	}
	// Hooks keep their helpers beside them.
	return s.hooks[dir] && !strings.HasSuffix(base, ".md") && !strings.HasSuffix(base, ".sample") && base != ".gitignore"
}

// steeringOf reads the settings of the repository whose work tree is root, if there is one.
func (g *gitWatch) steeringOf(root string) *steering {
	if s := g.steering[root]; s != nil {
		return s
	}
	if g.steering == nil {
		g.steering = map[string]*steering{}
	}
	s, gitDir := &steering{}, path.Join(root, ".git")
	g.steering[root] = s
	if link, err := g.read(g.effects.After, gitDir); err == nil { // a submodule or a linked work tree
		gitDir = g.locate(root, strings.TrimSpace(strings.TrimPrefix(link, "gitdir:")))
		if common, err := g.read(g.effects.After, gitDir+"/commondir"); err == nil {
			gitDir = g.locate(gitDir, strings.TrimSpace(common))
		}
	}
	files := []string{gitDir + "/config"}
	for i := 0; i < min(len(files), maxGitIncludes); i++ {
		content, _ := g.read(g.effects.After, files[i])
		settings, _ := parseGitConfig(content)
		for _, setting := range settings {
			switch {
			case setting.key == "core.hookspath":
				s.hooks = with(s.hooks, g.locate(root, setting.value))
			case setting.key == "extensions.worktreeconfig" && i == 0:
				files = append(files, gitDir+"/config.worktree")
			case strings.HasPrefix(setting.key, "include"):
				if name := g.locate(path.Dir(files[i]), setting.value); !s.includes[name] {
					s.includes, files = with(s.includes, name), append(files, name)
				}
			}
		}
	}
	return s
}

func with(set map[string]bool, member string) map[string]bool {
	if set == nil {
		set = map[string]bool{}
	}
	set[member] = true
	return set
}

// locate resolves a path from a setting. One outside the workspace stays absolute or starts with "..".
func (g *gitWatch) locate(from, name string) string {
	if !path.IsAbs(name) {
		return path.Join(from, name)
	}
	name = path.Clean(name)
	for _, top := range []string{g.alias, shell.Workspace} {
		if top != "" && shell.Within(name, top) {
			return path.Join(".", name[len(top):])
		}
	}
	return name
}
