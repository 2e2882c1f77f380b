package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sluice/sluice/internal/sandbox/guest"
)

const progressInterval = 2 * time.Second

// unpack writes an image's files to dir.
func unpack(ctx context.Context, image v1.Image, dir string, say func(string, ...any)) (r record, err error) {
	config, err := image.ConfigFile()
	if err != nil {
		return r, err
	}
	if !runsHere(config) {
		return r, fmt.Errorf("it is for %s/%s, and this machine is %s", config.OS, config.Architecture, platform)
	}
	layers, err := image.Layers()
	if err != nil {
		return r, err
	} else if len(layers) != len(config.RootFS.DiffIDs) {
		return r, errors.New("its manifest and its config list different layers")
	}
	root, err := newTree(dir)
	if err != nil {
		return r, err
	}
	defer root.close()
	for i, layer := range layers {
		report := func(bytes int64) { say("layer %d of %d, %.1f MB unpacked", i+1, len(layers), float64(bytes)/1e6) }
		if err := applyLayer(ctx, root, layer, config.RootFS.DiffIDs[i], report); err != nil {
			return r, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	// The generated files need something to cover.
	for path := range guest.Files(0, 0) {
		if !strings.HasPrefix(path, guest.RunDir) {
			err = errors.Join(err, root.put(path, &tar.Header{Typeflag: tar.TypeReg, ModTime: time.Now()}, strings.NewReader("")))
		}
	}
	shells := []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"}
	found := slices.IndexFunc(shells, root.isProgram)
	if found < 0 || !root.isProgram("/usr/bin/env") {
		return r, fmt.Errorf("it needs /usr/bin/env, and bash at one of %s", strings.Join(shells, ", "))
	}
	r = record{Bash: shells[found], Env: map[string]string{}}
	for _, pair := range config.Config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			r.Env[name] = value
		}
	}
	return r, err
}

// applyLayer checks the content against the config, whose digest is the image's id.
func applyLayer(ctx context.Context, root *tree, layer v1.Layer, want v1.Hash, report func(bytes int64)) error {
	stream, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	sum, count := sha256.New(), &meter{report: report, last: time.Now()}
	content := io.TeeReader(stream, io.MultiWriter(sum, count))
	if err := root.apply(ctx, content); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); got != want.String() {
		return fmt.Errorf("its digest is %s, and the image's config says %s", got, want)
	}
	report(count.bytes)
	return nil
}

type meter struct {
	report func(bytes int64)
	bytes  int64
	last   time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	if m.bytes += int64(len(p)); time.Since(m.last) > progressInterval {
		m.last = time.Now()
		m.report(m.bytes)
	}
	return len(p), nil
}
