package dispatch

import (
	"context"

	"github.com/sluice/sluice/internal/objects"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

type objectVerb func(context.Context, objects.Store, wire.ObjectPart) ([]byte, error)

func (d *Dispatcher) onObject(verb objectVerb) rpc.Handler {
	return rpc.Typed(func(ctx context.Context, agent string, part wire.ObjectPart) (wire.ObjectPart, error) {
		ctx, cancel := context.WithTimeout(ctx, rpc.Timeout)
		defer cancel()
		if err := d.checkAgent(agent); err != nil {
			return part, err
		}
		store, err := objects.Open(ctx, d.bus.JS, agent, d.Config.NATS.Replicas)
		if err == nil {
			part.Base64, err = verb(ctx, store, part)
		}
		return part, err
	})
}

func upload(ctx context.Context, store objects.Store, part wire.ObjectPart) ([]byte, error) {
	return nil, store.Put(ctx, part)
}

func download(ctx context.Context, store objects.Store, part wire.ObjectPart) ([]byte, error) {
	return store.Get(ctx, part.Object, part.Part)
}

func discard(ctx context.Context, store objects.Store, part wire.ObjectPart) ([]byte, error) {
	return nil, store.Remove(ctx, part.Object)
}

// dropInput removes the object that an ended job was given, which is part of its raw intent.
func (d *Dispatcher) dropInput(agent, name string) {
	if store, err := objects.Open(d.ctx, d.bus.JS, agent, d.Config.NATS.Replicas); err == nil {
		_ = store.Remove(d.ctx, name) // it also expires
	}
}
