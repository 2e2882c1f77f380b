//go:build linux

package workspace

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const contextLines = 3

// writeHunks writes the body of a unified diff. The search for common lines has a fixed depth, so
// very different files get longer hunks instead of taking longer.
func writeHunks(out *bytes.Buffer, before, after string) {
	a, b := slices.Collect(strings.Lines(before)), slices.Collect(strings.Lines(after))
	write := func(mark byte, lines []string) {
		for _, line := range lines {
			out.WriteByte(mark)
			out.WriteString(line)
			if !strings.HasSuffix(line, "\n") {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	edits := lcs.DiffLines(a, b)
	for len(edits) > 0 {
		n := 1
		for n < len(edits) && edits[n].Start-edits[n-1].End <= 2*contextLines {
			n++
		}
		first, last := edits[0], edits[n-1]
		lead, trail := min(contextLines, first.Start), min(contextLines, len(a)-last.End)
		fmt.Fprintf(out, "@@ -%s +%s @@\n", span(first.Start-lead, last.End+trail), span(first.ReplStart-lead, last.ReplEnd+trail))
		at := first.Start - lead
		for _, edit := range edits[:n] {
			write(' ', a[at:edit.Start])
			write('-', a[edit.Start:edit.End])
			write('+', b[edit.ReplStart:edit.ReplEnd])
			at = edit.End
		}
		write(' ', a[at:at+trail])
		edits = edits[n:]
	}
}

// span writes a range of lines as a hunk's header does.
func span(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprint(start, ",0")
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprint(start+1, ",", end-start)
}
