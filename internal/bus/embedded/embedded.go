// Package embedded runs nats-server inside this process.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/keyring"
)

const (
	startTimeout = 5 * time.Minute
	// noStoreLimit turns off JetStream's own limit, three quarters of the free space, which keeps
	// streams from opening on a disk that is nearly full.
	noStoreLimit = 1 << 60
)

// Server is a running nats-server whose users are those of a keyring.
type Server struct {
	keys keyring.Keyring
	host string
	port int
	sync bool
	log  *logger
	door door

	// changing is held while the server is reloaded or replaced.
	changing sync.Mutex
	current  atomic.Pointer[server.Server]
	stop     context.CancelFunc
	mending  sync.WaitGroup
}

// Start serves on listen and points the keyring's contexts at it. With port 0 it prefers the
// port of the last run, so that connected agents find it again.
func Start(keys keyring.Keyring, listen string, syncAlways bool, log *slog.Logger) (*Server, error) {
	address, err := freeAddress(keys, listen)
	if err != nil {
		return nil, err
	}
	s := &Server{
		keys: keys, host: address.IP.String(), port: address.Port, sync: syncAlways,
		log: &logger{log: log.With("component", "nats"), fatal: make(chan error, 1), unwritten: make(chan struct{}, 1)},
	}
	if err := keys.Init(s.URL()); err != nil {
		return nil, err
	}
	if err := s.start(); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.mending.Go(func() { s.mend(ctx) })
	return s, nil
}

func (s *Server) start() error {
	options, _, err := s.options()
	if err != nil {
		return err
	}
	users := options.Users
	options.Users, options.CustomClientAuthentication = nil, &s.door
	started, err := server.NewServer(options)
	if err == nil {
		err = s.door.admit(started, users)
	}
	if err != nil {
		return err
	}
	started.SetLogger(s.log, false, false)
	started.Start()
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		select {
		case err := <-s.log.fatal:
			shutDown(started)
			return fmt.Errorf("start NATS: %w", err)
		default:
		}
		if started.Addr() != nil {
			s.current.Store(started)
			return nil
		}
	}
	shutDown(started)
	return errors.New("NATS did not start in time")
}

func shutDown(running *server.Server) {
	running.Shutdown()
	running.WaitForShutdown()
}

// Running reports whether the server takes connections.
func (s *Server) Running() bool { return s.current.Load().Running() }

// InProcessConn connects without the network.
func (s *Server) InProcessConn() (net.Conn, error) { return s.current.Load().InProcessConn() }

// URL is where a client on this machine connects.
func (s *Server) URL() string {
	host := s.host
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "nats://" + net.JoinHostPort(host, strconv.Itoa(s.port))
}

// Close stops the server and waits until its store is flushed.
func (s *Server) Close() {
	s.stop()
	s.mending.Wait()
	shutDown(s.current.Load())
}

// options also returns the accounts that they were made from.
func (s *Server) options() (*server.Options, []keyring.Account, error) {
	accounts, err := s.keys.Accounts()
	if err != nil {
		return nil, nil, err
	}
	config, err := s.keys.ServerConfig(accounts)
	if err != nil {
		return nil, nil, err
	}
	options := &server.Options{}
	if err := options.ProcessConfigString(config); err != nil {
		return nil, nil, fmt.Errorf("configure NATS accounts: %w", err)
	}
	options.Host, options.Port = s.host, s.port
	options.ServerName = "sluice"
	options.JetStream, options.StoreDir = true, s.storeDir()
	options.JetStreamMaxStore = noStoreLimit
	options.SyncAlways = s.sync
	options.NoSigs, options.NoLog = true, true
	return options, accounts, nil
}

func (s *Server) storeDir() string { return filepath.Join(s.keys.State, "nats") }

func freeAddress(keys keyring.Keyring, listen string) (*net.TCPAddr, error) {
	host, port, err := net.SplitHostPort(listen)
	if err != nil {
		return nil, fmt.Errorf("listen address: %w", err)
	}
	if last, err := keys.Load(keyring.Services, keyring.Dispatcher); err == nil && port == "0" {
		if lastURL, err := url.Parse(last.URL); err == nil {
			if address, err := probe(net.JoinHostPort(host, lastURL.Port())); err == nil {
				return address, nil
			}
		}
	}
	return probe(listen)
}

func probe(address string) (*net.TCPAddr, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return listener.Addr().(*net.TCPAddr), listener.Close()
}

// logger passes on the server's warnings and errors, and keeps its reason for giving up.
type logger struct {
	log   *slog.Logger
	fatal chan error
	// unwritten receives when a stream has failed to store something.
	unwritten chan struct{}
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}

func (l *logger) Errorf(format string, v ...any) {
	line := fmt.Sprintf(format, v...)
	l.log.Error(line)
	if stopsStoring(line) {
		select {
		case l.unwritten <- struct{}{}:
		default:
		}
	}
}

func (l *logger) Warnf(format string, v ...any) { l.log.Warn(fmt.Sprintf(format, v...)) }

func (l *logger) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
