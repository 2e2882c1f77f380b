package filecopy

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestAnArchiveCannotWriteOutsideItsDestination(t *testing.T) {
	for name, entries := range map[string][]tar.Header{
		"dots":      {{Name: "top/../beside"}},
		"symlink":   {{Name: "top/up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "top/up/beside"}},
		"hard link": {{Name: "top/same", Typeflag: tar.TypeLink, Linkname: "../beside"}},
		"FIFO":      {{Name: "top/pipe", Typeflag: tar.TypeFifo}},
	} {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		for _, entry := range append([]tar.Header{{Name: "top/", Typeflag: tar.TypeDir}}, entries...) {
			if err := archive.WriteHeader(&entry); err != nil {
				t.Fatal(err)
			}
		}
		dir := t.TempDir()
		beside := filepath.Join(dir, "beside")
		if err := os.WriteFile(beside, []byte("kept"), 0o600); err != nil {
			t.Fatal(err)
		}
		err := unpack(tar.NewReader(&data), filepath.Join(dir, "dest"))
		if content, _ := os.ReadFile(beside); err == nil || string(content) != "kept" {
			t.Errorf("%s: error %v, and the file beside holds %q", name, err, content)
		}
	}
}
