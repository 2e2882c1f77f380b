package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	served "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/sandbox"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// layerOf makes a layer of entries such as "dir/", "file=text", "link->target" and "name==first".
func layerOf(entries ...string) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, entry := range entries {
		h, text := &tar.Header{Name: entry, Mode: 0o4700, Typeflag: tar.TypeDir}, ""
		if name, target, ok := strings.Cut(entry, "->"); ok {
			h.Name, h.Linkname, h.Typeflag = name, target, tar.TypeSymlink
		} else if name, first, ok := strings.Cut(entry, "=="); ok {
			h.Name, h.Linkname, h.Typeflag = name, first, tar.TypeLink
		} else if !strings.HasSuffix(entry, "/") {
			h.Name, text, _ = strings.Cut(entry, "=")
			h.Typeflag, h.Size = tar.TypeReg, int64(len(text))
		}
		if err := w.WriteHeader(h); err != nil {
			panic(err)
		}
		fmt.Fprint(w, text)
	}
	w.Close()
	return buf.Bytes()
}

var base = []string{"usr/bin/bash", "usr/bin/env", "bin->/usr/bin"}

func imageOf(t testing.TB, architecture string, layers ...[]string) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: v1.Config{Env: []string{"A=b=c"}}})
	must(t, err)
	for _, entries := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layerOf(entries...))), nil })
		must(t, err)
		image, err = mutate.AppendLayers(image, layer)
		must(t, err)
	}
	return image
}

func marked(t testing.TB, mark string) v1.Image {
	return imageOf(t, platform.Architecture, base, []string{"mark=" + mark})
}

func saved(t testing.TB, image v1.Image) string {
	path := filepath.Join(t.TempDir(), "image.tar")
	must(t, tarball.WriteToFile(path, name.MustParseReference("example.invalid/test"), image))
	return path
}

type fixture struct {
	*Store
	t     *testing.T
	lines []string
}

func newFixture(t *testing.T, dir string) *fixture {
	f := &fixture{t: t}
	f.Store = &Store{Dir: dir, Progress: func(line string) { f.lines = append(f.lines, line) }}
	t.Cleanup(f.Close)
	return f
}

// expect opens a source, and checks its mark and whether layers were unpacked for it.
func (f *fixture) expect(source string, refresh bool, mark string, unpacked bool) *sandbox.Image {
	f.t.Helper()
	f.lines = nil
	image, err := f.Open(f.t.Context(), source, refresh)
	must(f.t, err)
	got, _ := os.ReadFile(image.Dir + "/mark")
	if string(got) != mark || strings.Contains(fmt.Sprint(f.lines), "layer 2 of 2") != unpacked || image.Bash != "/bin/bash" || image.Env["A"] != "b=c" {
		f.t.Errorf("%s gave %+v with the mark %q, and said %q", source, image, got, f.lines)
	}
	return image
}

// list describes a tree in the notation of layerOf.
func list(t testing.TB, dir string) string {
	var all []string
	must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		if target, notLink := os.Readlink(path); notLink == nil {
			all = append(all, name+"->"+target)
		} else if text, notFile := os.ReadFile(path); notFile == nil {
			all = append(all, name+"="+string(text))
		} else if path != dir {
			all = append(all, name+"/")
		}
		return err
	}))
	return strings.Join(all, " ")
}

func TestLayers(t *testing.T) {
	for want, layers := range map[string][]string{
		"a/ a/new=2":                      {"a/old=1 a/sub/deep=1", "a/.wh..wh..opq a/new=2"},
		"a/ a/sub/ a/sub/new=2":           {"a/old=1 a/sub/deep=1", "a/sub/new=2 a/.wh..wh..opq"},
		"b=1":                             {"a/sub/deep=1 b=1", ".wh.a .wh.missing gone/.wh.too"},
		"a=2 b/ b/c=2":                    {"a/old=1 b=1", "a=2 b/ b/c=2"},
		"a=2 b=1":                         {"a=1 b==a", "a=2"},
		"run/ run/f=2 var/ var/run->/run": {"run/ var/run->/run", "var/run/f=2"},
		"f=1 g=2 up->../../..":            {"../../f=1 up->../../..", "up/g=2"},
		"link=2 target=1":                 {"target=1 link->target", "link=2"},
	} {
		dir := t.TempDir()
		root, err := newTree(dir)
		must(t, err)
		for _, entries := range layers {
			must(t, root.apply(t.Context(), bytes.NewReader(layerOf(strings.Fields(entries)...))))
		}
		if root.close(); list(t, dir) != want {
			t.Errorf("%q gave %q, want %q", layers, list(t, dir), want)
		}
	}
}

func TestNoLayerReachesOutside(t *testing.T) {
	// The root lies deeper than any of these names can climb.
	part := rapid.SampledFrom([]string{"..", "a", "b", "kept", ".wh.kept", ".wh...", ".wh..", ".wh.", opaqueMark})
	for seed := range 100 {
		top := t.TempDir()
		outside := filepath.Join(top, strings.Repeat("d/", 40))
		root, err := newTree(outside + "/root")
		must(t, err)
		must(t, os.WriteFile(outside+"/kept", []byte("kept"), 0o644))
		before := list(t, top)
		path := rapid.Map(rapid.SliceOfN(part, 1, 3), func(parts []string) string { return strings.Join(parts, "/") })
		entry := rapid.Custom(func(t *rapid.T) string {
			target := rapid.OneOf(path, rapid.Just(outside), rapid.Just("..")).Draw(t, "target")
			return path.Draw(t, "name") + rapid.SampledFrom([]string{"/", "=x", "->" + target, "==" + target}).Draw(t, "kind")
		})
		entries := rapid.SliceOfN(entry, 12, 12).Example(seed)
		for _, e := range entries {
			_ = root.apply(t.Context(), bytes.NewReader(layerOf(e))) // many are refused
		}
		root.close()
		must(t, os.RemoveAll(outside+"/root"))
		if must(t, os.Mkdir(outside+"/root", 0o755)); list(t, top) != before {
			t.Fatalf("%q left %s", entries, list(t, outside))
		}
	}
}

func TestRegistry(t *testing.T) {
	var requests atomic.Int32
	registry := served.New(served.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if user, password, _ := r.BasicAuth(); user != "user" || password != "password" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, home := server.Listener.Addr().String(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("DOCKER_CONFIG", home)
	must(t, os.WriteFile(home+"/config.json", fmt.Appendf(nil, `{"auths": {%q: {"username": "user", "password": "password"}}}`, host), 0o600))
	source := host + "/tools:1"
	push := func(mark string) {
		ref, err := name.ParseReference(source)
		must(t, err)
		must(t, remote.WriteIndex(ref, mutate.AppendManifests(empty.Index,
			mutate.IndexAddendum{Add: imageOf(t, "other", base), Platform: &v1.Platform{OS: "linux", Architecture: "other"}},
			mutate.IndexAddendum{Add: marked(t, mark), Platform: &platform},
		), remote.WithAuthFromKeychain(authn.DefaultKeychain)))
	}

	push("first")
	worker := newFixture(t, t.TempDir())
	first := worker.expect(source, false, "first", true)
	if info, err := os.Stat(first.Dir + "/mark"); err != nil || info.Mode() != 0o755 {
		t.Errorf("a set-id file that only its owner could read became %v, %v", info, err)
	}
	push("second")
	before := requests.Load()
	other := newFixture(t, worker.Dir)
	if other.expect(source, false, "first", false); requests.Load() != before {
		t.Error("the registry was asked again")
	}
	second := other.expect(source, true, "second", true)
	other.expect(source, true, "second", false)

	exists := func(image *sandbox.Image) bool { _, err := os.Stat(image.Dir); return err == nil }
	other.Close()
	if must(t, other.Forget(nil)); !exists(first) || exists(second) {
		t.Errorf("the image in use exists: %t; the other: %t", exists(first), exists(second))
	}
	if _, err := other.Open(t.Context(), host+"/missing:1", false); err == nil || !strings.Contains(err.Error(), "missing:1") {
		t.Errorf("a missing image gave %v", err)
	}
}

func TestArchives(t *testing.T) {
	f := newFixture(t, t.TempDir())
	path := saved(t, marked(t, "first"))
	f.expect(path, false, "first", true)
	if f.expect(path, false, "first", false); f.lines != nil {
		t.Errorf("an unchanged file was read again: %q", f.lines)
	}
	must(t, os.Rename(saved(t, marked(t, "second")), path))
	f.expect(path, false, "second", true)

	dir := t.TempDir()
	_, err := layout.Write(dir, mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: imageOf(t, "other", base)}, mutate.IndexAddendum{Add: marked(t, "layout")}))
	must(t, err)
	must(t, exec.Command("tar", "-C", dir, "-czf", path, ".").Run())
	f.expect(path, false, "layout", true)
}

func TestRefusedImages(t *testing.T) {
	if _, err := unpack(t.Context(), withLayers{marked(t, "one"), marked(t, "two")}, t.TempDir(), t.Logf); err == nil || !strings.Contains(err.Error(), "its digest is") {
		t.Errorf("a layer that was swapped gave %v", err)
	}
	plain := filepath.Join(t.TempDir(), "plain.tar")
	must(t, os.WriteFile(plain, layerOf(base...), 0o644))
	for want, source := range map[string]string{
		"it is for linux/other": saved(t, imageOf(t, "other", base)),
		"and bash at one of":    saved(t, imageOf(t, platform.Architecture, base, []string{"usr/bin/.wh.bash"})),
		"it removes no file":    saved(t, imageOf(t, platform.Architecture, base, []string{"usr/.wh..."})),
		"nor an OCI layout":     plain,
		"no such file":          plain + ".missing",
		"could not parse":       "Not A Name",
	} {
		f := newFixture(t, t.TempDir())
		if _, err := f.Open(t.Context(), source, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if left, _ := filepath.Glob(f.Dir + "/*/*"); left != nil {
			t.Errorf("%q left %q", want, left)
		}
	}
}

// withLayers is an image with the layers of another.
type withLayers struct {
	v1.Image
	other v1.Image
}

func (w withLayers) Layers() ([]v1.Layer, error) { return w.other.Layers() }
