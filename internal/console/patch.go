package console

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/sluice/sluice/internal/approval"
	"github.com/sluice/sluice/internal/ops"
)

// A page shows this much of a patch, and links to the rest.
const (
	patchBytes = 512 << 10
	patchLines = 5000
)

// patch is a git patch, laid out for a page.
type patch struct {
	ops.Job
	Files []*patchFile
	// Notes tell of the changes that a patch cannot hold.
	Notes   []string
	Cut     bool
	Failure string
}

type patchFile struct {
	Name           string
	Added, Removed int
	Lines          []patchLine
}

type patchLine struct {
	// Kind is add, remove, same, hunk or note.
	Kind string
	// Old and New are line numbers, or zero.
	Old, New int
	Text     string
}

// layOut keeps every line but those that repeat a file's name. A file's content cannot pass for a
// header, since each of its lines has a sign in front. Comments hold what git could not apply:
// either a sentence about one path, or the lines of a patch.
func layOut(job ops.Job, source approval.Patch) *patch {
	p := &patch{Job: job, Cut: source.Cut, Failure: source.Failure}
	var file *patchFile
	var oldAt, newAt, shown int
	var inHunks bool
	for text := range strings.Lines(source.Diff) {
		if shown++; shown > patchLines {
			p.Cut = true
			break
		}
		text, commented := strings.CutPrefix(strings.TrimSuffix(text, "\n"), "# ")
		if commented && text != "" && unicode.IsUpper(rune(text[0])) {
			p.Notes = append(p.Notes, text)
			continue
		}
		names, isHeader := strings.CutPrefix(text, "diff --git ")
		if isHeader || file == nil {
			file, inHunks = &patchFile{}, false
			p.Files = append(p.Files, file)
		}
		line := patchLine{Kind: "note", Text: text}
		switch {
		case isHeader:
			file.Name = fileName(names)
			continue
		case strings.HasPrefix(text, "@@ "):
			line.Kind, inHunks = "hunk", true
			before, after, _ := strings.Cut(text, "+")
			_, _ = fmt.Sscanf(before, "@@ -%d", &oldAt) // a cut header has no lines after it
			_, _ = fmt.Sscanf(after, "%d", &newAt)
		case !inHunks && (strings.HasPrefix(text, "index ") || strings.HasPrefix(text, "--- ") || strings.HasPrefix(text, "+++ ")):
			continue
		case inHunks && strings.HasPrefix(text, "+"):
			line.Kind, line.New = "add", newAt
			newAt, file.Added = newAt+1, file.Added+1
		case inHunks && strings.HasPrefix(text, "-"):
			line.Kind, line.Old = "remove", oldAt
			oldAt, file.Removed = oldAt+1, file.Removed+1
		case inHunks && strings.HasPrefix(text, " "):
			line.Kind, line.Old, line.New = "same", oldAt, newAt
			oldAt, newAt = oldAt+1, newAt+1
		}
		file.Lines = append(file.Lines, line)
	}
	return p
}

// fileName shortens "a/x b/x" to "x", and leaves any other pair of names as it is.
func fileName(names string) string {
	if old := names[:len(names)/2]; strings.HasPrefix(old, "a/") && names == old+" b/"+old[2:] {
		return old[2:]
	}
	return names
}
