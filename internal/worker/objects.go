//go:build linux

package worker

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/objects"
	"github.com/sluice/sluice/wire"
)

var errMarker = errors.New("the input holds a marker that Sluice put in place of a secret or of cut output, and writing it would replace the real content")

func (j *job) objects() (objects.Store, error) {
	return objects.Open(j.ctx, j.worker.js, j.Event.Agent, j.worker.Config.NATS.Replicas)
}

// stdin returns the command's input, or nil. An object is fetched and checked in full first, so
// that the command gets exactly what was judged and approved.
func (j *job) stdin() (io.Reader, error) {
	if j.Tool != nil {
		return j.toolInput()
	}
	ref := j.Intent.StdinObject
	if inline := append(j.Intent.StdinBase64, j.Intent.Stdin...); len(inline) > 0 {
		return bytes.NewReader(inline), nil
	} else if ref == "" {
		return nil, nil
	}
	store, err := j.objects()
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(j.worker.Dir, "input-")
	if err != nil {
		return nil, err
	}
	j.afterwards = append(j.afterwards, func() { file.Close() })
	sum := sha256.New()
	if err := errors.Join(os.Remove(file.Name()), store.Read(j.ctx, ref.Name(), io.MultiWriter(file, sum))); err != nil {
		return nil, fmt.Errorf(`fetch "stdin_object": %w`, err)
	}
	if ref != wire.NewObjectRef(ref.Name(), sum.Sum(nil)) {
		return nil, errors.New(`"stdin_object" does not have the SHA-256 that the intent gives`)
	}
	if marked, err := j.worker.redactor.ReaderHasMarker(io.NewSectionReader(file, 0, wire.MaxObjectBytes)); err != nil {
		return nil, err
	} else if marked {
		return nil, errMarker
	}
	_, err = file.Seek(0, io.SeekStart)
	return file, err
}

// storeStdout returns a writer that redacts into a new object, and a function that ends it and
// adds it to the outcome. If the store fails, the job is stopped.
func (j *job) storeStdout() (io.Writer, func()) {
	name, stored := client.NewID(), make(chan bool)
	from, to := io.Pipe()
	go func() {
		store, err := j.objects()
		if err == nil {
			err = store.Write(j.ctx, name, from)
		}
		if from.CloseWithError(err); err != nil {
			j.cancel(&stopped{wire.StatusFailed, fmt.Sprintf("the output could not be stored (%v); nothing was applied", err)})
			if store != (objects.Store{}) {
				_ = store.Remove(j.worker.ctx, name) // it also expires
			}
		}
		stored <- err == nil
	}()
	redacted := j.worker.redactor.Writer(to)
	return redacted, func() {
		if to.CloseWithError(redacted.Close()); <-stored {
			j.outcome.StdoutObject = name
		}
		j.outcome.Redactions += redacted.Count()
	}
}
