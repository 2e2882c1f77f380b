// Package embedded runs nats-server inside this process.
package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/keyring"
)

const startTimeout = 5 * time.Minute

// Server is a running nats-server whose users are those of a keyring.
type Server struct {
	*server.Server
	keys keyring.Keyring
	host string
	port int
	sync bool

	reloading sync.Mutex
}

// Start serves on listen and points the keyring's contexts at it. With port 0 it prefers the
// port of the last run, so that connected agents find it again.
func Start(keys keyring.Keyring, listen string, syncAlways bool, log *slog.Logger) (*Server, error) {
	address, err := freeAddress(keys, listen)
	if err != nil {
		return nil, err
	}
	s := &Server{keys: keys, host: address.IP.String(), port: address.Port, sync: syncAlways}
	if err := keys.Init(s.URL()); err != nil {
		return nil, err
	}
	options, err := s.options()
	if err != nil {
		return nil, err
	}
	if s.Server, err = server.NewServer(options); err != nil {
		return nil, err
	}
	logger := &logger{log: log.With("component", "nats"), fatal: make(chan error, 1)}
	s.SetLogger(logger, false, false)
	s.Start()
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		select {
		case err := <-logger.fatal:
			s.Close()
			return nil, fmt.Errorf("start NATS: %w", err)
		default:
		}
		if s.Addr() != nil {
			return s, nil
		}
	}
	s.Close()
	return nil, errors.New("NATS did not start in time")
}

// URL is where a client on this machine connects.
func (s *Server) URL() string {
	host := s.host
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "nats://" + net.JoinHostPort(host, strconv.Itoa(s.port))
}

// ReloadUsers admits users added to the keyring and disconnects removed ones.
func (s *Server) ReloadUsers() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	options, err := s.options()
	if err != nil {
		return err
	}
	return s.ReloadOptions(options)
}

// Close stops the server and waits until its store is flushed.
func (s *Server) Close() {
	s.Shutdown()
	s.WaitForShutdown()
}

func (s *Server) options() (*server.Options, error) {
	accounts, err := s.keys.ServerConfig()
	if err != nil {
		return nil, err
	}
	options := &server.Options{}
	if err := options.ProcessConfigString(accounts); err != nil {
		return nil, fmt.Errorf("configure NATS accounts: %w", err)
	}
	options.Host, options.Port = s.host, s.port
	options.ServerName = "sluice"
	options.JetStream, options.StoreDir = true, filepath.Join(s.keys.State, "nats")
	options.SyncAlways = s.sync
	options.NoSigs, options.NoLog = true, true
	return options, nil
}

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
}

func (*logger) Noticef(string, ...any)           {}
func (*logger) Debugf(string, ...any)            {}
func (*logger) Tracef(string, ...any)            {}
func (l *logger) Errorf(format string, v ...any) { l.log.Error(fmt.Sprintf(format, v...)) }

func (l *logger) Warnf(format string, v ...any) {
	// The passwords are random and stay in private files, so hashing them would add nothing.
	if !strings.HasPrefix(format, "Plaintext passwords") {
		l.log.Warn(fmt.Sprintf(format, v...))
	}
}

func (l *logger) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
