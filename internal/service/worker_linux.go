package service

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/worker"
)

// StartWorker keeps the worker's state in dir. The function that it returns drains the worker, until
// the drain timeout or until its context ends.
func (e Env) StartWorker(ctx context.Context, dir string) (w *worker.Worker, stop func(context.Context), err error) {
	c, log := e.Config, e.Log.With("component", "worker")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	own, _ := Context(c, keyring.Services, keyring.Worker) // connect reports one that cannot be read
	hidden := resolved(c.State, c.NATS.Context, own.Creds, own.Key, c.HTTP.Key, c.Dispatcher.Webhook.SecretFile, c.Tracing.HeadersFile)
	hidden = append(hidden, resolved(c.Audit.KeyFile, c.Audit.Archive, c.Audit.ClickHouse.PasswordFile, c.Chat.APIKeyFile)...)
	hidden = append(hidden, resolved(c.SecretFiles()...)...)
	// A tracked config file that looked empty would be committed so. Only one with a secret in it is hidden.
	if strings.Contains(c.NATS.URL, "@") || strings.Contains(c.Tracing.Endpoint, "@") || c.Dispatcher.Webhook.URL != "" {
		hidden = append(hidden, resolved(c.Path)...)
	}
	backends, err := e.openBackends(ctx, dir, hidden, log)
	if err != nil {
		return nil, nil, err
	}
	conn, secrets, err := e.connect(keyring.Worker)
	if err == nil {
		w, err = worker.Start(ctx, worker.Options{
			Config: c, Conn: conn, Log: log, Dir: resolved(dir)[0], Backends: backends.Backends, Secrets: secrets,
			Private: append(resolved(append([]string{c.Path, c.Policy, own.CA, own.Cert, c.HTTP.Cert}, c.Tools...)...), hidden...),
			Metrics: e.Monitor.metrics, Tracer: e.Monitor.tracer,
		})
	}
	if err != nil {
		conn.Close()
		backends.close()
		return nil, nil, err
	}
	e.Monitor.metrics.WatchWorker(w.Load)
	e.Monitor.Ready.Set(keyring.Worker, w.Ready)
	return w, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(c.Worker.DrainTimeout))
		defer cancel()
		w.Close(ctx)
		hangUp(conn)
		backends.close()
	}, nil
}

// resolved returns the real paths of those that exist.
func resolved(paths ...string) (real []string) {
	for _, path := range paths {
		if found, err := filepath.EvalSymlinks(path); err == nil && path != "" {
			real = append(real, found)
		}
	}
	return real
}
