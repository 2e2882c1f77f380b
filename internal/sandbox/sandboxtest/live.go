//go:build linux

package sandboxtest

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/testenv"
)

// Live gives the next sandbox a live workspace.
func (f *Fixture) Live(scratch ...string) *Fixture {
	f.Spec.Live, f.Spec.Scratch, f.Spec.Work = true, scratch, f.Dir("")
	return f
}

// Replace puts a file in place by renaming it, as a commit does.
func (f *Fixture) Replace(name, content string) {
	f.t.Helper()
	f.mkdirAll(filepath.Dir(f.Path(name)))
	f.Must(os.Rename(f.Write(f.Dir("")+"/new", content), f.Path(name)))
}

// console runs each line of its input, and prints its output as one line. "shows FILE TEXT" waits for a change.
const console = `shows() { until [[ $(cat "$1" 2>/dev/null) == "$2" ]]; do sleep .01; done; echo ok; }
	while read -r line; do echo $(eval "$line" 2>&1 </dev/null); done`

func (j *Job) answers(script, want string) {
	j.f.t.Helper()
	j.Type(script)
	if got := j.Line(); got != want {
		j.f.t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}

// Live checks the workspace of a background job. Under /tmp, a backend may have to show it in another way.
func (s Suite) Live(t *testing.T) {
	for _, parent := range []string{"/var/tmp", "/tmp"} {
		s.alone(t, strings.ReplaceAll(parent[1:], "/", " "), func(t *testing.T) {
			t.Parallel()
			f := s.Fixture(t)
			f.Spec.Workspace, f.Spec.AtOwnPath = f.Dir(parent), true
			for _, name := range []string{"top", "src/a", "old/a", "modules/lib/a", "modules/.cache/stale", "conf/plain", "steady/a"} {
				f.Write(name, "1")
			}
			f.Write("large", strings.Repeat("x", 2<<20))
			f.Must(os.Symlink("src/a", f.Path("link")))
			f.Backend = s.Open(t, f.Write("conf/key", "secret"), f.Write("key", "secret"), f.Path("src/later/key"))
			j := f.WithHome().Live(".next", "modules/.cache", "app/modules/.temp", "top/in a file").Start(sandbox.Command{Script: console, Dir: f.Spec.Workspace}, nil)
			j.answers(`ls -A . modules/.cache; cat top link modules/lib/a; wc -c <large; stat -c '%U %a' top .next`,
				".: .next app conf large link modules old src steady top modules/.cache: 1112097152 agent 755 agent 755")
			liveScratch(t, f, j)
			liveChanges(f, j)
			liveSecrets(f, j)
		})
	}
	s.alone(t, "events", func(t *testing.T) {
		t.Parallel()
		testenv.Need(t, "node")
		f := s.Fixture(t)
		f.Backend = s.Open(t)
		f.Write("src/a", "")
		f.Write("edited", "")
		j := f.Live(".next").Start(sandbox.Command{Script: `node -e 'for (const path of [".", "src", "edited"]) fs.watch(path, (_, name) => console.log(path, name))
			console.log(String(child_process.execSync("printf ready")))'`}, nil)
		j.Says("ready")
		sees := func(event string) {
			for j.Line() != event {
			}
		}
		f.Replace("src/a", "new")
		sees("src a")
		f.Replace("index.html", "new")
		sees(". index.html")
		f.Write("edited", "in place")
		sees("edited edited")
	})
	s.alone(t, "a copy that grows too large", func(t *testing.T) {
		f := s.Fixture(t)
		f.Backend, f.Spec.Profile.Writes = s.Open(t), 1000
		box := f.Live().Prepare()
		f.Replace("added", strings.Repeat("x", 1001))
		if _, err := f.RunIn(box, sandbox.Command{Script: "sleep 300"}); err == nil || !strings.Contains(err.Error(), "added") {
			t.Errorf("got %v", err)
		}
	})
	s.alone(t, "bad scratch folders", func(t *testing.T) {
		f := s.Fixture(t)
		f.Backend = s.Open(t)
		for _, dir := range []string{"", ".", "a/..", "../a", "/a"} {
			if _, err := f.Backend.Prepare(t.Context(), f.Live(dir).Spec); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", dir)) {
				t.Errorf("%q gave %v", dir, err)
			}
		}
	})
}

func liveScratch(t *testing.T, f *Fixture, j *Job) {
	list := func() (paths []string) {
		f.Must(filepath.WalkDir(f.Spec.Workspace, func(path string, _ fs.DirEntry, err error) error { paths = append(paths, path); return err }))
		return paths
	}
	before := list()
	j.answers(`for d in .next modules/.cache app/modules/.temp; do mkdir -p $d/a && echo x >$d/a/f && mv $d/a $d/b && cat /workspace/$d/b/f; done`, "x x x")
	j.answers(`rm -rf .next && mkdir .next && : >.next/new && ls .next; rmdir .next 2>/dev/null || echo full`, "new full")
	j.answers(`for p in new top large src/a src/new modules/new modules/lib/a; do { : >$p; } 2>&1; done | grep -cE 'Read-only|denied'`, "7")
	j.answers(`{ mkdir dist || rm top || rmdir app || mv src new; } 2>&1 | grep -cE 'Read-only|denied'`, "4")
	if after := list(); !slices.Equal(before, after) {
		t.Errorf("the host had %q, and now has %q", before, after)
	}
}

func liveChanges(f *Fixture, j *Job) {
	for _, name := range []string{"top", "large", "src/a", "src/b", "new", "fresh/deep/a", "modules/lib/a", "modules/added/a", "app/modules/lib/a"} {
		j.answers("test -e "+name, "") // a miss must not be remembered
		f.Replace(name, "2")
		j.answers("shows "+name+" 2", "ok")
		f.Write(name, "3")
		j.answers("shows /workspace/"+name+" 3", "ok")
	}
	f.Must(os.Rename(f.Path("old"), f.Path("moved")))
	f.Must(os.Remove(f.Path("new")))
	j.answers("shows moved/a 1; shows old/a; shows new", "ok ok ok")
	f.Must(os.RemoveAll(f.Path("modules")))
	f.Write("modules/lib/a", "4")
	j.answers("shows modules/lib/a 4; shows modules/added/a; cat modules/.cache/b/f", "ok ok x")
}

func liveSecrets(f *Fixture, j *Job) {
	for _, name := range []string{"key", "conf/key", "src/later/key"} {
		f.Replace(name, "secret")
	}
	testenv.Need(f.t, "perl")
	for _, dir := range []string{".", "conf", "steady"} {
		f.Must(unix.Mkfifo(f.Path(dir+"/fifo"), 0o666))
		fifo, err := unix.Open(f.Path(dir+"/fifo"), unix.O_RDWR|unix.O_CLOEXEC, 0)
		f.Must(err)
		defer unix.Close(fifo)
		server, err := net.Listen("unix", f.Path(dir+"/socket"))
		f.Must(err)
		defer server.Close()
		f.Own(f.Path(dir + "/fifo"))
		f.Own(f.Path(dir + "/socket"))
		f.Write(dir+"/mark", "set")
		j.answers("shows "+dir+"/mark set; for d in "+dir+" /workspace/"+dir+`; do { : >$d/fifo; } 2>/dev/null && echo FIFO; `+
			`perl -MIO::Socket -e 'print "socket" if IO::Socket::UNIX->new(shift)' $d/socket; done`, "ok")
	}
	j.answers("grep -rls secret . /workspace", "")
}
