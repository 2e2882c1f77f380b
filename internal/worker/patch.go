//go:build linux

package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/wire"
)

const (
	patchPageBytes = 512 << 10
	// patchLifetime is how long a long patch is kept for its reader to fetch the other pages.
	patchLifetime = 10 * time.Minute
)

func (w *Worker) patchDir() string { return filepath.Join(w.Dir, "patches") }

// diff returns one page of a job's patch. The first page renders the whole into a file.
func (w *Worker) diff(ctx context.Context, _ string, order workorder.Diff) (wire.DiffReply, error) {
	path := filepath.Join(w.patchDir(), fmt.Sprintf("%s.%s.%t", order.Agent, order.ID, order.Raw))
	file, err := os.Open(path)
	if err != nil {
		if file, err = w.renderPatch(ctx, order, path); err != nil {
			return wire.DiffReply{}, err
		}
	}
	defer file.Close()
	page := make([]byte, patchPageBytes+1)
	n, err := file.ReadAt(page, order.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return wire.DiffReply{}, rpc.Errorf(wire.ErrorBadRequest, "cannot read the patch at offset %d", order.Offset)
	}
	frame := wire.OutputFrame(wire.Stdout, page[:min(n, patchPageBytes)])
	reply := wire.DiffReply{Patch: frame.Text, Base64: frame.Base64}
	if n > patchPageBytes {
		reply.Next = order.Offset + patchPageBytes
	} else {
		os.Remove(path)
	}
	return reply, nil
}

func (w *Worker) renderPatch(ctx context.Context, order workorder.Diff, path string) (*os.File, error) {
	if order.Workspace == "" {
		return nil, rpc.Errorf(wire.ErrorNotFound, "job %s ran in a scratch folder, whose changes are not kept", order.ID)
	}
	folder, err := w.folders.use(ctx, order.Workspace)
	if err != nil {
		return nil, err
	}
	defer folder.release()
	if err := os.MkdirAll(w.patchDir(), 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(w.patchDir(), "")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	buffered, job := bufio.NewWriter(file), workspace.Job{Agent: order.Agent, ID: order.ID}
	if order.Raw {
		err = folder.Diff(buffered, job)
	} else {
		redacted := w.redactor.Writer(buffered)
		err = errors.Join(folder.Diff(redacted, job), redacted.Close())
	}
	if errors.Is(err, workspace.ErrExpired) || errors.Is(err, workspace.ErrNoRecord) {
		err = rpc.Errorf(wire.ErrorNotFound, "job %s: %v", order.ID, err)
	}
	if err == nil {
		err = errors.Join(buffered.Flush(), os.Rename(file.Name(), path))
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (w *Worker) dropOldPatches() {
	entries, _ := os.ReadDir(w.patchDir()) // missing until the first patch
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > patchLifetime {
			os.Remove(filepath.Join(w.patchDir(), entry.Name()))
		}
	}
}
