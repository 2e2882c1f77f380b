// Package service wires a dispatcher or a worker to its config, credentials and process.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/registry"
)

// pingInterval lets a worker leave a NATS server that hangs before its silence costs it its jobs.
const pingInterval = registry.SilenceLimit / 6

// Logger returns the structured log on stderr.
func Logger(c config.Log) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.Level}
	if c.Format == "text" {
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options))
}

// External reports whether the config names a NATS server, in place of the embedded one.
func External(c *config.Config) bool { return c.NATS.URL != "" || c.NATS.Context != "" }

// Context says how a user reaches NATS: by the config's context file, or else the keyring's, with
// the config's other settings on top. An external server may ask for no credentials.
func Context(c *config.Config, kind keyring.Kind, name string) (client.Context, error) {
	found, err := keyring.Keyring{State: c.State}.Load(kind, name)
	if c.NATS.Context != "" {
		found, err = client.LoadContext(c.NATS.Context)
	} else if errors.Is(err, fs.ErrNotExist) && External(c) {
		err = nil
	}
	if c.NATS.Credentials != "" {
		found.Creds, found.Password = c.NATS.Credentials, ""
		if c.NATS.Context == "" && kind != keyring.Services {
			found.InboxPrefix = keyring.InboxPrefix(name)
		}
	}
	found.URL, found.CA = cmp.Or(c.NATS.URL, found.URL), cmp.Or(c.NATS.CA, found.CA)
	found.Cert, found.Key = cmp.Or(c.NATS.Cert, found.Cert), cmp.Or(c.NATS.Key, found.Key)
	return found, err
}

// Env is what both services start from.
type Env struct {
	Config *config.Config
	Log    *slog.Logger
	// NATS adds to the options of the service's connection.
	NATS []nats.Option
	// Monitor comes from [Env.StartMonitor].
	Monitor *Monitor
	// Notice tells a person how a worker's start is going. Without it, the log does.
	Notice func(line string)
	// DockerIfRefused lets Docker serve every tier on a host that forbids user namespaces.
	DockerIfRefused bool
}

// connect returns the service's connection, and the values that it must redact.
func (e Env) connect(name string) (*nats.Conn, []string, error) {
	secrets, err := output.KnownSecrets(os.Environ(), e.Config.Secrets.Env, e.Config.Secrets.Files)
	if err != nil {
		return nil, nil, err
	}
	if key, err := e.Config.Chat.APIKey(os.Getenv); err == nil { // a worker need not have it
		secrets = append(secrets, key)
	}
	passwords, err := keyring.Keyring{State: e.Config.State}.Passwords()
	if err != nil {
		return nil, nil, err
	}
	natsContext, err := Context(e.Config, keyring.Services, name)
	if errors.Is(err, fs.ErrNotExist) && !External(e.Config) {
		err = errors.New("no NATS server is configured; set nats.url, or use `sluice up`, which has one built in")
	}
	if err != nil {
		return nil, nil, err
	}
	conn, err := natsContext.Dial(append(e.NATS, nats.Name("sluice "+name), nats.IgnoreAuthErrorAbort(), nats.PingInterval(pingInterval),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { e.Log.Warn("NATS reports a fault", "error", err) }),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				e.Log.Warn("lost the connection to NATS; reconnecting", "error", err)
			}
		}))...)
	if err == nil && conn.MaxPayload() < keyring.MaxPayload {
		conn.Close()
		err = fmt.Errorf("the NATS server takes messages of up to %d bytes, too few for a job's record; set `max_payload: %d` in its config", conn.MaxPayload(), keyring.MaxPayload)
	}
	return conn, append(append(secrets, passwords...), natsContext.Password), err
}

// hangUp sends what is still buffered, then closes.
func hangUp(conn *nats.Conn) {
	_ = conn.FlushTimeout(time.Second) // all of it is repeated or replayed if lost
	conn.Close()
}

// StartDispatcher returns the function that stops it.
func (e Env) StartDispatcher(ctx context.Context, reconfigured func(*registry.Registry) error) (stop func(), err error) {
	loop, err := chat.New(e.Config.Chat, os.Getenv)
	if err != nil && !errors.Is(err, chat.ErrNoModel) { // commands do not need the model
		e.Log.Warn("chat is unavailable", "error", err)
	}
	conn, secrets, err := e.connect(keyring.Dispatcher)
	if err != nil {
		return nil, err
	}
	d, err := dispatch.Start(ctx, dispatch.Options{
		Config: e.Config, Conn: conn, Log: e.Log.With("component", "dispatcher"), Secrets: secrets, Reconfigured: reconfigured,
		Metrics: e.Monitor.metrics, Tracer: e.Monitor.tracer, ConsoleURL: e.Monitor.consoleURL,
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	e.Monitor.addDispatcher(d, loop)
	return func() {
		d.Close()
		hangUp(conn)
	}, nil
}

// Signals returns a context that ends at the first SIGTERM or SIGINT, which asks for a drain,
// and one that ends at the second, which cuts the drain short.
func Signals() (first, second context.Context) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	first, drain := context.WithCancel(context.Background())
	second, hurry := context.WithCancel(context.Background())
	go func() {
		<-signals
		drain()
		<-signals
		hurry()
	}()
	return first, second
}
