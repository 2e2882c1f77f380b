package policy

import (
	"bytes"
	"crypto/sha256"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// maxNewHomes bounds the new repositories that are compared with one that has gone.
const maxNewHomes = 4

// historyChanges is what happened in one .git.
type historyChanges struct {
	// deleted and added list objects, refs and HEAD, by their paths inside it.
	deleted, added       []string
	gone, lost, repacked bool
}

func (g *gitWatch) seeHistory(dir, inside string, change wire.Change) {
	deleted := change.Change == wire.Deleted
	object := strings.HasPrefix(inside, "objects/") && !strings.Contains(inside, "tmp_") && !strings.HasPrefix(inside, "objects/info/")
	vital := inside == "" || inside == "HEAD" || inside == "objects"
	repacked := !deleted && (inside == "packed-refs" || strings.HasPrefix(inside, "objects/pack/") || inside == "objects/info/packs")
	if !object && !vital && !repacked && inside != "packed-refs" && !strings.HasPrefix(inside, "refs/") && !strings.HasPrefix(inside, "modules/") {
		return
	}
	if g.history == nil {
		g.history = map[string]*historyChanges{}
	}
	h := g.history[dir]
	if h == nil {
		h = &historyChanges{}
		g.history[dir] = h
	}
	h.gone, h.lost, h.repacked = h.gone || deleted && vital, h.lost || deleted && object, h.repacked || repacked
	if deleted {
		h.deleted = append(h.deleted, inside)
	} else if change.Change == wire.Added {
		h.added = append(h.added, inside)
	}
}

// finish reports a repository that has gone without reappearing elsewhere, and objects that went
// other than by git's own clean-up, as in `rm -rf .git && git init`.
func (g *gitWatch) finish() {
	var dirs []string
	for dir, h := range g.history {
		if h.gone || h.lost {
			dirs = append(dirs, dir)
		}
	}
	if dirs == nil {
		return
	}
	// Repacking shows in the changes. Pruning does not, so the command's text must vouch for it.
	var pruned, byHand bool
	for _, c := range g.commands() {
		pruned = pruned || !c.Local && slices.Contains(c.Tags, shell.TagGitCleanup)
		byHand = byHand || slices.ContainsFunc(c.Accesses, deletesObjects)
	}
	homes := g.newHomes()
	for _, dir := range slices.Sorted(slices.Values(dirs)) {
		switch h := g.history[dir]; {
		case h.gone && !g.moved(dir, h.deleted, homes):
			g.report(detectGitRemoval, wire.Change{Path: dir, Change: wire.Deleted})
		case !h.gone && (byHand || !h.repacked && !pruned):
			g.report(detectGitRemoval, wire.Change{Path: dir + "/objects", Change: wire.Deleted})
		}
	}
}

func deletesObjects(access shell.Access) bool {
	_, inside, inGit := splitGitDir(access.Path)
	return access.Op == shell.OpDelete && inGit && (inside == "" || inside == "*" || shell.Within(inside, "objects"))
}

// newHomes returns, for each path inside a .git, the first repositories that have gained it.
func (g *gitWatch) newHomes() map[string][]string {
	homes := map[string][]string{}
	for _, dir := range slices.Sorted(maps.Keys(g.history)) {
		for _, inside := range g.history[dir].added {
			if len(homes[inside]) < maxNewHomes {
				homes[inside] = append(homes[inside], dir)
			}
		}
	}
	return homes
}

// moved reports whether one new repository holds all that dir has lost, unchanged.
func (g *gitWatch) moved(dir string, deleted []string, homes map[string][]string) bool {
	rarest := slices.MinFunc(deleted, func(a, b string) int { return len(homes[a]) - len(homes[b]) })
	return slices.Contains(deleted, "HEAD") && slices.ContainsFunc(homes[rarest], func(home string) bool {
		return !slices.ContainsFunc(deleted, func(inside string) bool {
			before := digest(g.effects.Before, dir+"/"+inside)
			return before == nil || !bytes.Equal(before, digest(g.effects.After, home+"/"+inside))
		})
	})
}

// digest is nil for a file that cannot be read.
func digest(open func(string) (io.ReadCloser, error), name string) []byte {
	if open == nil {
		return nil
	}
	file, err := open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return nil
	}
	return sum.Sum(nil)
}
