package client

import (
	"context"
	"crypto/sha256"
	"io"

	"github.com/sluice/sluice/wire"
)

// Upload stores all of r, for one intent's StdinObject.
func (c *Client) Upload(ctx context.Context, r io.Reader) (wire.ObjectRef, error) {
	name, sum := NewID(), sha256.New()
	err := wire.WriteObject(name, io.TeeReader(r, sum), func(part wire.ObjectPart) error {
		_, err := c.object(ctx, wire.VerbUpload, part)
		return err
	})
	if err != nil {
		_ = c.Discard(ctx, name) // it also expires
		return "", err
	}
	return wire.NewObjectRef(name, sum.Sum(nil)), nil
}

// Download writes the object that a result's StdoutObject names to w.
func (c *Client) Download(ctx context.Context, name string, w io.Writer) error {
	return wire.ReadObject(w, func(part int) ([]byte, error) {
		return c.object(ctx, wire.VerbDownload, wire.ObjectPart{Object: name, Part: part})
	})
}

// Discard removes an object before it expires.
func (c *Client) Discard(ctx context.Context, name string) error {
	_, err := c.object(ctx, wire.VerbDiscard, wire.ObjectPart{Object: name})
	return err
}

func (c *Client) object(ctx context.Context, verb wire.Verb, part wire.ObjectPart) ([]byte, error) {
	reply, err := c.call[wire.ObjectPart](ctx, verb, part)
	return reply.Base64, err
}
