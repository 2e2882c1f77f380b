// Package clickhousetest runs a private clickhouse-server for tests and benchmarks.
package clickhousetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testenv"
)

const (
	program      = "clickhouse-server"
	startTimeout = time.Minute
)

const configXML = `<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>127.0.0.1</listen_host><tcp_port>%d</tcp_port><http_port>%d</http_port>
  <path>./data/</path><mark_cache_size>268435456</mark_cache_size><timezone>Asia/Kolkata</timezone>
  <users_config>users.xml</users_config><default_profile>default</default_profile>
</yandex>`

const usersXML = `<yandex>
  <profiles><default/></profiles><quotas><default/></quotas>
  <users><default>
    <password></password><networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>
  </default></users>
</yandex>`

// Server listens on loopback. Its time zone is not UTC, so that SQL which assumes so is found out.
type Server struct {
	dir               string
	tcpPort, httpPort int
	process           *os.Process
	exited            chan struct{}
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	testenv.Need(t, program)
	s, err := New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Kill)
	return s
}

// New runs a server out of dir until [Server.Kill].
func New(dir string) (*Server, error) {
	s := &Server{dir: dir}
	if err := freePorts(&s.tcpPort, &s.httpPort); err != nil {
		return nil, err
	}
	err := errors.Join(
		os.WriteFile(filepath.Join(dir, "config.xml"), fmt.Appendf(nil, configXML, s.tcpPort, s.httpPort), 0o600),
		os.WriteFile(filepath.Join(dir, "users.xml"), []byte(usersXML), 0o600))
	if err != nil {
		return nil, err
	}
	return s, s.Restart()
}

func freePorts(ports ...*int) error {
	for _, port := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close()
		*port = listener.Addr().(*net.TCPAddr).Port
	}
	return nil
}

// Restart starts a killed server again, with the same data and ports.
func (s *Server) Restart() error {
	var log strings.Builder
	cmd := exec.Command(program, "--config-file="+filepath.Join(s.dir, "config.xml"))
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, &log, &log
	cmd.Env = append(os.Environ(), "CLICKHOUSE_WATCHDOG_ENABLE=0")
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // it ends by being killed
		close(exited)
	}()
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		select {
		case <-exited:
			return fmt.Errorf("%s stopped: %s", program, log.String())
		case <-time.After(20 * time.Millisecond):
		}
		if _, err := s.Query("default", "SELECT 1"); err == nil {
			return nil
		}
	}
	s.Kill()
	return fmt.Errorf("%s did not start: %s", program, log.String())
}

// Kill stops the server as a crash would.
func (s *Server) Kill() {
	_ = s.process.Kill() // it may be gone already
	<-s.exited
}

// NewDatabase returns an unused database name. Sluice creates the database.
func NewDatabase() string { return "test_" + strings.ToLower(rand.Text()[:10]) }

// URL is the value for audit.clickhouse.url.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("clickhouse://127.0.0.1:%d/%s", s.tcpPort, database)
}

// Query runs one statement over HTTP, and returns its rows with tabs between the columns.
func (s *Server) Query(database, sql string) (string, error) {
	address := fmt.Sprintf("http://127.0.0.1:%d/?database=%s", s.httpPort, url.QueryEscape(database))
	response, err := http.Post(address, "text/plain", strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%.200s: %s", sql, body)
	}
	return strings.TrimSuffix(string(body), "\n"), err
}
