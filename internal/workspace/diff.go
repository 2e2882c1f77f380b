//go:build linux

package workspace

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Diff writes a job's changes, unredacted, as a patch for git apply. What git cannot apply is in
// comment lines. It fails with ErrExpired or ErrNoRecord.
func (w *Workspace) Diff(out io.Writer, job Job) error {
	w.reading.RLock()
	defer w.reading.RUnlock()
	r, err := w.read(job)
	if err != nil {
		return err
	}
	defer r.close()
	if r.state == prepared {
		return fmt.Errorf("%w yet: it is being committed", ErrNoRecord)
	}
	p := patcher{record: r, own: ownTree(r.dir), out: bufio.NewWriter(out)}
	defer p.own.release()
	for i := range r.entries {
		if err := p.entry(i); err != nil {
			return err
		}
	}
	return p.out.Flush()
}

type patcher struct {
	*record
	own *tree
	out *bufio.Writer
	// Up to this entry, what is added stands where the patch cannot clear the way.
	blockedUntil int
}

// A side is a file or symlink as git sees it. Its mode is empty where there is none.
type side struct {
	mode    string
	content []byte
	// unshown says what it is, if a patch cannot hold it.
	unshown string
	size    int64
}

func (p *patcher) side(i int, n node, old bool) (s side, err error) {
	s = side{mode: "100644", size: n.size}
	if n.mode&0o100 != 0 {
		s.mode = "100755"
	}
	switch {
	case !n.exists() || n.isDir():
		return side{}, nil
	case n.isLink():
		return side{mode: "120000", content: []byte(n.link), size: n.size}, nil
	case !n.isFile():
		s.unshown = "Special file"
	case n.size > maxText:
		s.unshown = "Large file"
	case n.text != 0:
		s.content, err = p.text(n)
	case old && p.state == applied && !p.entries[i].is(skipped):
		s.content, s.unshown = p.oldText(i)
	case n.sum != 0 && p.manifestAt+n.size <= maxJobText:
		s.unshown = "Binary file"
	default:
		s.unshown = "File"
	}
	return s, err
}

// oldText reads what an applied job replaced, unless a program that had it open has written to
// it since.
func (p *patcher) oldText(i int) (content []byte, unshown string) {
	want := p.entries[i].before
	file, _, err := p.own.file(p.oldPath(i))
	if err != nil {
		return nil, "File"
	}
	defer file.Close()
	content = make([]byte, want.size)
	_, errRead := io.ReadFull(file, content)
	now, err := statAt(int(file.Fd()), "")
	switch {
	case errRead != nil || err != nil || now.size != want.size || now.mtime != want.mtime && !p.entries[i].is(saved):
		return nil, "File"
	case !isText(content):
		return nil, "Binary file"
	}
	return content, ""
}

// refusedByGit matches the paths that git apply will not write to.
var refusedByGit = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])`)
})

func appliable(e *entry) bool {
	_, name := split(e.path)
	modules := (e.before.isLink() || e.after.isLink()) && strings.EqualFold(name, ".gitmodules")
	return len(e.path) < unix.PathMax && !modules && !refusedByGit().MatchString(e.path)
}

// clears reports whether the patch removes all of the old side at entry i.
func (p *patcher) clears(i int) bool {
	top := p.entries[i]
	if _, name := split(top.path); top.after.isDir() && top.before.link == name {
		return false // git looks for the new files first, and gives up at a symlink to itself
	}
	for j, e := range subtree(p.entries, i) {
		if !e.before.exists() {
			continue
		}
		old, err := p.side(i+j, e.before, true)
		if err != nil || old.unshown != "" || !appliable(e) || j > 0 && e.before.isDir() && !holdsMore(p.entries, i+j) {
			return false
		}
	}
	return true
}

func (p *patcher) entry(i int) error {
	e := p.entries[i]
	if e.is(alike) {
		return nil
	}
	replaced := e.before.exists() && e.after.exists() && e.before.kind() != e.after.kind()
	if replaced && i >= p.blockedUntil && !p.clears(i) {
		p.blockedUntil = i + len(subtree(p.entries, i))
	}
	old, err := p.side(i, e.before, true)
	if err != nil {
		return err
	}
	fresh, err := p.side(i, e.after, false)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	name := gitQuote(cmp.Or(e.path, "."))
	if e.before.isDir() != e.after.isDir() && !holdsMore(p.entries, i) {
		fmt.Fprintf(&text, "# Empty folder %s: %s\n", verb(e.before.isDir(), e.after.isDir()), name)
	}
	if e.before.kind() == e.after.kind() && e.before.mode != e.after.mode && (old.mode == fresh.mode || old.unshown+fresh.unshown != "") {
		fmt.Fprintf(&text, "# Mode changed: %s (%04o to %04o)\n", name, e.before.mode&permBits, e.after.mode&permBits)
	}
	if replaced {
		writeFilePatch(&text, e.path, old, side{})
		old = side{}
	}
	writeFilePatch(&text, e.path, old, fresh)
	commented := !appliable(e) || i < p.blockedUntil
	for line := range bytes.Lines(text.Bytes()) {
		if commented && line[0] != '#' {
			line = append([]byte("# "), line...)
		}
		if _, err := p.out.Write(line); err != nil {
			return err
		}
	}
	return nil
}

func verb(before, after bool) string {
	switch {
	case !before:
		return "added"
	case !after:
		return "deleted"
	}
	return "modified"
}

func writeFilePatch(out *bytes.Buffer, path string, old, fresh side) {
	if what := cmp.Or(fresh.unshown, old.unshown); what != "" {
		sizes := fmt.Sprint(old.size + fresh.size)
		if old.mode != "" && fresh.mode != "" {
			sizes = fmt.Sprint(old.size, " to ", fresh.size)
		}
		fmt.Fprintf(out, "# %s %s: %s (%s bytes)\n", what, verb(old.mode != "", fresh.mode != ""), gitQuote(path), sizes)
		return
	}
	sameText := bytes.Equal(old.content, fresh.content)
	if sameText && old.mode == fresh.mode {
		return
	}
	from, to := gitQuote("a/"+path), gitQuote("b/"+path)
	fmt.Fprintf(out, "diff --git %s %s\n", from, to)
	if strings.Contains(path, " ") { // a tab tells where the name ends
		from, to = from+"\t", to+"\t"
	}
	switch {
	case old.mode == "":
		from = "/dev/null"
		fmt.Fprintf(out, "new file mode %s\n", fresh.mode)
	case fresh.mode == "":
		to = "/dev/null"
		fmt.Fprintf(out, "deleted file mode %s\n", old.mode)
	case old.mode != fresh.mode:
		fmt.Fprintf(out, "old mode %s\nnew mode %s\n", old.mode, fresh.mode)
	}
	if !sameText {
		fmt.Fprintf(out, "--- %s\n+++ %s\n", from, to)
		writeHunks(out, string(old.content), string(fresh.content))
	}
}

// gitQuote writes a name as git does: in C quotes if it holds anything but printable ASCII.
func gitQuote(name string) string {
	var quoted []byte
	for _, c := range []byte(name) {
		switch escape := strings.IndexByte("\t\n\r\"\\", c); {
		case escape >= 0:
			quoted = append(quoted, '\\', `tnr"\`[escape])
		case c < ' ' || c > '~':
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		default:
			quoted = append(quoted, c)
		}
	}
	if len(quoted) == len(name) {
		return name
	}
	return `"` + string(quoted) + `"`
}
