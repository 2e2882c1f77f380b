//go:build linux

package sandboxtest

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/testenv"
)

// Workspace checks how the workspace and the cache are shown.
func (s Suite) Workspace(t *testing.T) {
	s.each(t, cases{
		"writes go to the upper layer": func(t *testing.T, f *Fixture) {
			for _, name := range []string{"edited", "removed", "dir/old"} {
				f.Write(name, "old\n")
			}
			f.Writable().Expect(`echo new >>edited; rm -r removed dir; mkdir dir; echo new >dir/added; cat edited; ls . dir`,
				"old\nnew\n.:\ndir\nedited\n\ndir:\nadded\n")
			for path, want := range map[string]string{
				f.Path("edited"): "old\n", f.Path("removed"): "old\n", f.Path("dir/old"): "old\n",
				f.Spec.Upper + "/edited": "old\nnew\n", f.Spec.Upper + "/dir/added": "new\n",
			} {
				var st unix.Stat_t
				got, err := os.ReadFile(path)
				f.Must(errors.Join(err, unix.Stat(path, &st)))
				if string(got) != want || int(st.Uid) != cmp.Or(s.Owner, os.Geteuid()) || int(st.Gid) != cmp.Or(s.Owner, os.Getegid()) {
					t.Errorf("%s holds %q and belongs to %d:%d", path, got, st.Uid, st.Gid)
				}
			}
			if info, err := os.Lstat(f.Spec.Upper + "/removed"); err != nil || info.Mode()&os.ModeCharDevice == 0 {
				t.Errorf("no whiteout: %v", err)
			}
			if _, err := unix.Getxattr(f.Spec.Upper+"/dir", "user.overlay.opaque", nil); err != nil {
				t.Errorf("the replaced folder is not opaque: %v", err)
			}
		},
		"a prepared sandbox sees later changes": func(t *testing.T, f *Fixture) {
			f.Views(func() {
				box := f.Prepare()
				f.Must(os.Rename(f.Write("new", f.Spec.Upper), f.Path("file")))
				if got, err := f.RunIn(box, sandbox.Command{Script: "cat file"}); err != nil || got != (Result{Stdout: f.Spec.Upper}) {
					t.Errorf("%#v, %v", got, err)
				}
			})
		},
		"own path": func(t *testing.T, f *Fixture) {
			name := "a b,c:\\'\n\xff"
			if s.TextPaths {
				f.Spec.Workspace, f.Spec.AtOwnPath = filepath.Dir(f.Write(name+"/file", "")), true
				if _, err := f.Backend.Prepare(t.Context(), f.Spec); err == nil || !strings.Contains(err.Error(), "UTF-8") {
					t.Errorf("a path that is not text gave %v", err)
				}
				name = strings.ToValidUTF8(name, "é")
			}
			for _, parent := range []string{"", "/var/tmp"} {
				f.Spec.Workspace, f.Spec.AtOwnPath = filepath.Join(f.Dir(parent), name), true
				f.Write("sub/file", "same\n")
				got := f.Run(sandbox.Command{Script: "cat file; pwd -P", Dir: f.Path("sub")})
				if want := (Result{Stdout: "same\n" + f.Path("sub") + "\n"}); got != want {
					t.Errorf("got %#v, want %#v", got, want)
				}
			}
			f.Spec.Workspace = f.Dir("")
			f.Writable().Expect("echo one >"+f.Path("file")+"; cat /workspace/file", "one\n")
		},
		"working folder": func(t *testing.T, f *Fixture) {
			f.Write("sub/file", "")
			f.Must(errors.Join(os.Symlink("sub", f.Path("in")), os.Symlink("/etc", f.Path("out"))))
			for dir, want := range map[string]string{"/workspace/in": "/workspace/sub\n", "/tmp": "/tmp\n"} {
				if got := f.Run(sandbox.Command{Script: "pwd", Dir: dir}); got != (Result{Stdout: want}) {
					t.Errorf("in %s: %#v", dir, got)
				}
			}
			for _, dir := range []string{"/workspace/out", "/workspace/missing", "/workspace/sub/file", "/workspace/..", "/etc", "sub", f.Spec.Workspace} {
				got, err := f.RunIn(f.Prepare(), sandbox.Command{Script: "echo ran", Dir: dir})
				if !errors.Is(err, sandbox.ErrWorkingDir) || got.Stdout+got.Stderr != "" {
					t.Errorf("in %s: %#v, %v", dir, got, err)
				}
			}
		},
		"a folder can be renamed": func(t *testing.T, f *Fixture) {
			testenv.Need(t, "perl")
			f.Write("old/sub/file", "kept\n")
			f.Writable().Expect(`perl -e 'rename "old", "new" or die $!'; ls; cat new/sub/file`, "new\nkept\n")
		},
		"no symlink leads to it": func(t *testing.T, f *Fixture) {
			f.Must(os.Symlink(".", f.Path("link")))
			f.Spec.Workspace = f.Path("link")
			if _, err := f.Backend.Prepare(t.Context(), f.Spec); err == nil || !strings.Contains(err.Error(), "has a symlink") {
				t.Errorf("got %v", err)
			}
		},
		"cache": func(t *testing.T, f *Fixture) {
			f.Spec.Cache = t.TempDir()
			f.Expect(`mkdir ~/.cache/tool && echo warm >~/.cache/tool/entry`, "")
			f.Writable().Expect(`cat ~/.cache/tool/entry`, "warm\n")
		},
		"git": func(t *testing.T, f *Fixture) {
			testenv.Need(t, "git")
			got := f.Writable().Run(sandbox.Command{Env: map[string]string{"SLUICE_AGENT": "builder"}, Script: `
				git init -q . && git commit -q --allow-empty -m a && git config user.name Repo && git config user.email repo@example.com &&
				git commit -q --allow-empty -m b && git log --format='%an %ae' && ! git commit --allow-empty 2>/dev/null`})
			if want := "Repo repo@example.com\nSluice agent builder@sluice.invalid\n"; got.Stdout != want || got.Code != 0 {
				t.Errorf("got %#v, want %q", got, want)
			}
		},
	})
}
