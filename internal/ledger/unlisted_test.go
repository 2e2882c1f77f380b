package ledger

import (
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/wire"
)

func sortedChanges(changes []wire.Change) []wire.Change {
	slices.SortStableFunc(changes, func(a, b wire.Change) int { return strings.Compare(a.Path, b.Path) })
	return slices.Compact(changes)
}

func finds(condensed []wire.Change, path string, kind wire.ChangeKind) bool {
	return slices.ContainsFunc(condensed, Query{Path: strings.TrimSuffix(path, "/"), Change: kind}.matchesChange)
}

func TestCondensedChangesCoverEveryPathInBoundedSpace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var changes []wire.Change
		for range rapid.IntRange(0, 4).Draw(t, "folders") {
			folder := rapid.StringMatching(`([ab.]{1,2}x?/){0,3}`).Draw(t, "folder")
			kind := rapid.SampledFrom([]wire.ChangeKind{wire.Added, wire.Deleted}).Draw(t, "kind")
			spread := rapid.SampledFrom([]int{1, 30, 5000}).Draw(t, "spread")
			for i := range rapid.SampledFrom([]int{1, 2, 300, 3000}).Draw(t, "files") {
				changes = append(changes, wire.Change{Path: fmt.Sprintf("%sd%d/f%d", folder, i%spread, i), Change: kind})
			}
			changes = append(changes, wire.Change{Path: folder + "empty/", Change: kind})
		}
		changes = sortedChanges(changes)
		skip := min(200, len(changes))
		condensed := Condense(slices.Values(changes), skip)
		if text, _ := json.Marshal(condensed); len(text) > unlistedBytes+len("[]") {
			t.Fatalf("%d bytes", len(text))
		}
		for i := skip; i < len(changes); i += 1 + len(changes)/50 {
			if !finds(condensed, changes[i].Path, changes[i].Change) {
				t.Fatalf("%v is not covered", changes[i])
			}
		}
		if len(changes) < 1500 && !slices.Equal(sortedChanges(condensed), changes[skip:]) && len(condensed) != len(changes)-skip {
			t.Fatalf("%d changes fit, and are not all named", len(changes)-skip)
		}
	})
}

func TestASourceFileIsNamedBesideAHugeFolder(t *testing.T) {
	changes := []wire.Change{{Path: "src/app/main.go", Change: wire.Deleted}, {Path: "src/app/util.go", Change: wire.Deleted}}
	for i := range 100_000 {
		changes = append(changes, wire.Change{Path: fmt.Sprintf("node_modules/p%d/f%d.js", i%900, i), Change: wire.Deleted})
	}
	condensed := Condense(slices.Values(sortedChanges(changes)), 200)
	for path, want := range map[string]bool{
		"src/app/main.go": true, "node_modules/p899/f899.js": true, "src/app/kept.go": false, "node_modules/kept/a.js": false, "README": false,
	} {
		if finds(condensed, path, wire.Deleted) != want || finds(condensed, path, wire.Added) {
			t.Errorf("%s: want deleted=%t", path, want)
		}
	}
}
