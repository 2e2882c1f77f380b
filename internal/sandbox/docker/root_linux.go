package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/moby/moby/client"
)

// skeleton is a container's own root: mount points, symlinks and small files, by path.
type skeleton map[string]node

type node struct {
	kind byte
	mode int64
	// text is a file's content or a link's target.
	text string
}

var folder = node{kind: tar.TypeDir, mode: 0o755}

func (k skeleton) add(name string, n node) {
	k[name] = n
	if parent := path.Dir(name); parent != "/" && k[parent].kind == 0 {
		k.add(parent, folder)
	}
}

func (k skeleton) archive() ([]byte, error) {
	var buf bytes.Buffer
	var err error
	w := tar.NewWriter(&buf)
	for _, name := range slices.Sorted(maps.Keys(k)) {
		n := k[name]
		header := &tar.Header{Name: name[1:], Typeflag: n.kind, Mode: n.mode, Size: int64(len(n.text))}
		if n.kind == tar.TypeSymlink {
			header.Linkname, header.Size = n.text, 0
		}
		err = errors.Join(err, w.WriteHeader(header))
		_, writeErr := io.WriteString(w, n.text[:header.Size])
		err = errors.Join(err, writeErr)
	}
	err = errors.Join(err, w.Close())
	return buf.Bytes(), err
}

// roots are the names of the images that skeletons have become.
type roots struct {
	mu    sync.Mutex
	known map[string]bool
}

// importRoot returns the name of a skeleton's image. again makes it anew, after it has been pruned.
func (b *Backend) importRoot(ctx context.Context, k skeleton, again bool) (string, error) {
	archive, err := k.archive()
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("sluice-root-%s:%.8x", b.home.owner, sha256.Sum256(archive))
	b.roots.mu.Lock()
	defer b.roots.mu.Unlock()
	if b.roots.known[name] && !again {
		return name, nil
	}
	progress, err := b.client.ImageImport(ctx, client.ImageImportSource{Source: bytes.NewReader(archive), SourceName: "-"}, name,
		client.ImageImportOptions{Changes: []string{"LABEL " + ownerLabel + "=" + b.home.owner}})
	if err != nil {
		return "", err
	}
	defer progress.Close()
	if b.roots.known == nil {
		b.roots.known = map[string]bool{}
	}
	b.roots.known[name] = true
	_, err = io.Copy(io.Discard, progress) // a failure shows as a missing image
	return name, err
}

// removeRoots also takes those of earlier runs.
func (b *Backend) removeRoots(ctx context.Context) error {
	images, err := b.client.ImageList(ctx, client.ImageListOptions{Filters: b.ours()})
	for _, image := range images.Items {
		_, removeErr := b.client.ImageRemove(ctx, image.ID, client.ImageRemoveOptions{Force: true, PruneChildren: true})
		err = errors.Join(err, unlessGone(removeErr))
	}
	return err
}
