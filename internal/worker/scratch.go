//go:build linux

package worker

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/sandbox"
)

// Sub-projects are looked for this deep, in this many folders, and this many are served.
const (
	projectDepth = 2
	maxSearched  = 500
	maxProjects  = 32
)

// nodeCaches are what the usual dev servers write.
var nodeCaches = []string{
	"node_modules/.vite", "node_modules/.vite-temp", "node_modules/.cache", ".next", ".nuxt", ".svelte-kit", ".astro", ".angular", ".parcel-cache", ".turbo",
}

// hostDir returns the job's working folder on the host or, if that is outside the workspace, its top.
func (j *job) hostDir() string {
	top, dir := j.folder.Dir(), filepath.Clean(j.Intent.WorkingDir)
	switch {
	case pathtree.Within(top, dir):
	case !filepath.IsAbs(dir) || pathtree.Within(sandbox.WorkspaceDir, dir):
		dir = filepath.Join(top, strings.TrimPrefix(dir, sandbox.WorkspaceDir))
	}
	if !pathtree.Within(top, dir) {
		return top
	}
	return dir
}

// scratchFolders returns, relative to top, the folders that the intent asks for below dir, and the
// profile's in each Node.js project at or near dir or, with none, in dir. Each project also gets [nodeCaches].
func scratchFolders(top, dir string, profile, asked []string) (folders []string) {
	add := func(project string, names []string) {
		for _, name := range names {
			relative, _ := filepath.Rel(top, filepath.Join(project, name))
			folders = append(folders, relative)
		}
	}
	add(dir, asked)
	projects := nodeProjects(top, dir)
	if projects == nil {
		add(dir, profile)
	}
	for _, project := range projects {
		add(project, slices.Concat(nodeCaches, profile))
	}
	slices.Sort(folders)
	folders = slices.Compact(folders)
	return slices.DeleteFunc(slices.Clone(folders), func(folder string) bool {
		return slices.ContainsFunc(folders, func(other string) bool { return pathtree.Within(other, path.Dir(folder)) })
	})
}

// nodeProjects returns the folders with a package.json from dir up to top, and a little below dir.
func nodeProjects(top, dir string) (projects []string) {
	var candidates []string
	for above := dir; pathtree.Within(top, above); above = filepath.Dir(above) {
		candidates = append(candidates, above)
	}
	level := []string{dir}
	for range projectDepth {
		var below []string
		for _, folder := range level {
			entries, _ := os.ReadDir(folder) // one that cannot be read holds no project
			for _, entry := range entries {
				name := entry.Name()
				if entry.IsDir() && name != "node_modules" && name[0] != '.' && len(candidates)+len(below) < maxSearched {
					below = append(below, filepath.Join(folder, name))
				}
			}
		}
		level, candidates = below, append(candidates, below...)
	}
	for _, folder := range candidates {
		if _, err := os.Lstat(filepath.Join(folder, "package.json")); err == nil && len(projects) < maxProjects {
			projects = append(projects, folder)
		}
	}
	return projects
}
