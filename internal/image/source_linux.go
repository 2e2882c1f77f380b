package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/moby/client"
)

// DaemonPrefix starts the name of an image in the local Docker daemon.
const DaemonPrefix = "docker-daemon:"

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// source is where an image comes from.
type source interface {
	// stamp changes when the image may have. It costs next to nothing.
	stamp(ctx context.Context) (string, error)
	// image may keep files in scratch.
	image(ctx context.Context, scratch string) (v1.Image, error)
	close()
}

func (s *Store) source(text string) (source, error) {
	if filepath.IsAbs(text) {
		return archive(text), nil
	}
	if name, ok := strings.CutPrefix(text, DaemonPrefix); ok {
		c, err := s.Daemon()
		return daemon{c, name}, err
	}
	ref, err := name.ParseReference(text)
	return registry{ref}, err
}

type registry struct{ name.Reference }

func (registry) stamp(context.Context) (string, error) { return "", nil }
func (registry) close()                                {}

func (r registry) image(ctx context.Context, _ string) (v1.Image, error) {
	return remote.Image(r.Reference, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

type daemon struct {
	client *client.Client
	name   string
}

func (d daemon) close() { d.client.Close() }

func (d daemon) stamp(ctx context.Context) (string, error) {
	found, err := d.client.ImageInspect(ctx, d.name)
	return found.ID, err
}

func (d daemon) image(ctx context.Context, scratch string) (v1.Image, error) {
	saved, err := d.client.ImageSave(ctx, []string{d.name})
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	return fromArchive(ctx, saved, scratch)
}

// archive is the path of a tar file, which may be compressed.
type archive string

func (archive) close() {}

func (a archive) stamp(context.Context) (string, error) {
	info, err := os.Stat(string(a))
	if err != nil {
		return "", err
	}
	return fmt.Sprint(info.Size(), " ", info.ModTime().UnixNano()), nil
}

func (a archive) image(ctx context.Context, scratch string) (v1.Image, error) {
	// A layer, too, is a tar file that may be compressed.
	whole, err := partial.CompressedToLayer(compressedFile{path: string(a)})
	if err != nil {
		return nil, err
	}
	plain, err := whole.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	return fromArchive(ctx, plain, scratch)
}

// compressedFile has only the method that decompressing needs.
type compressedFile struct {
	partial.CompressedLayer
	path string
}

func (f compressedFile) Compressed() (io.ReadCloser, error) { return os.Open(f.path) }

// fromArchive reads what `docker save` writes, or an OCI layout.
func fromArchive(ctx context.Context, stream io.Reader, scratch string) (v1.Image, error) {
	path := filepath.Join(scratch, "archive.tar")
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := io.Copy(file, stream)
	if err != nil {
		return nil, err
	}
	if _, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(path) }); err == nil {
		return tarball.ImageFromPath(path, nil)
	}
	files, err := newTree(filepath.Join(scratch, "layout"))
	if err != nil {
		return nil, err
	}
	defer files.close()
	// The layout is read by path, so a symlink in it could name any file of the host's.
	files.noSymlinks = true
	if err := files.apply(ctx, io.NewSectionReader(file, 0, size)); err != nil {
		return nil, fmt.Errorf("read the tar file: %w", err)
	}
	index, err := layout.ImageIndexFromPath(filepath.Join(scratch, "layout"))
	if err != nil {
		return nil, errors.New("the tar file is neither from `docker save` nor an OCI layout")
	}
	found, err := imagesIn(index)
	if err != nil {
		return nil, err
	} else if len(found) != 1 {
		return nil, fmt.Errorf("the tar file has %d images for %s, and not one", len(found), platform)
	}
	return found[0], nil
}

// imagesIn returns those that may be for this machine.
func imagesIn(index v1.ImageIndex) (images []v1.Image, err error) {
	children, err := partial.Manifests(index)
	for _, child := range children {
		switch child := child.(type) {
		case v1.ImageIndex:
			inner, innerErr := imagesIn(child)
			images, err = append(images, inner...), errors.Join(err, innerErr)
		case v1.Image:
			config, configErr := child.ConfigFile()
			if err = errors.Join(err, configErr); configErr == nil && runsHere(config) {
				images = append(images, child)
			}
		}
	}
	return images, err
}

func runsHere(config *v1.ConfigFile) bool {
	return config.OS == platform.OS && config.Architecture == platform.Architecture
}
