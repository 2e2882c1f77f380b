//go:build linux

package worker

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"
)

func writeMegabytes(t *testing.T, path string, megabytes int) {
	t.Helper()
	data := make([]byte, megabytes<<20)
	rand.Read(data)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestHomeGrowsWhileTheDiskEmpties(t *testing.T) {
	h, other := &home{dir: t.TempDir()}, filepath.Join(t.TempDir(), "other")
	writeMegabytes(t, other, 8)
	h.learnSize(t.Context())
	writeMegabytes(t, filepath.Join(h.dir, "a"), 1)
	writeMegabytes(t, other, 0)
	if size, grown := h.measure(t.Context()); !grown || size < 1<<20 {
		t.Errorf("got size %d, grown %v", size, grown)
	}
}

func TestWhatAHomeHeldBeforeIsNoGrowth(t *testing.T) {
	h := &home{dir: t.TempDir()}
	writeMegabytes(t, filepath.Join(h.dir, "a"), 1)
	h.learnSize(t.Context())
	if size, grown := h.measure(t.Context()); grown || size < 1<<20 {
		t.Errorf("got size %d, grown %v", size, grown)
	}
}
