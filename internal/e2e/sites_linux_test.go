package e2e

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/crypto/ssh"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
)

// siteSecret has no format that the redactor would know.
const siteSecret = "open sesame 4711"

// sites serves packages and repositories on loopback, under any name in example.com.
type sites struct {
	dir, port string
}

func startSites(t *testing.T) *sites {
	testenv.Need(t, "git", "curl")
	s := &sites{dir: stacktest.TempDir(t)}
	stacktest.Succeed(t, exec.Command("bash", "-ec", `cd "$0"; git init -q -b main seed; cd seed; echo hello > README; git add .
		git -c user.name=a -c user.email=a@example.com commit -qm first; git clone -q --bare . ../repo.git; git -C ../repo.git config http.receivepack true`, s.dir))
	git, _ := exec.LookPath("git")
	repositories := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + s.dir, "GIT_HTTP_EXPORT_ALL=1"}}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		switch {
		case strings.HasPrefix(r.Host, "private.") != (password == siteSecret):
			http.Error(w, "the credential is missing, or has come to the wrong host", http.StatusForbidden)
		case strings.HasPrefix(r.URL.Path, "/repo.git/"):
			repositories.ServeHTTP(w, r)
		case r.URL.Path == "/echo":
			fmt.Fprintln(w, "you sent", password, r.Header.Get("Authorization"))
		default:
			servePackage(w, r)
		}
	}))
	t.Cleanup(server.Close)
	_, s.port, _ = net.SplitHostPort(server.Listener.Addr().String())
	stacktest.Must(t, errors.Join(
		os.WriteFile(s.dir+"/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644),
		os.WriteFile(s.dir+"/secret", []byte(siteSecret+"\n"), 0o644)))
	return s
}

func (s *sites) url(name string) string { return "https://" + name + ".example.com:" + s.port }

func servePackage(w http.ResponseWriter, r *http.Request) {
	files := fstest.MapFS{}
	add := func(name, content string) { files[name] = &fstest.MapFile{Data: []byte(content), Mode: 0o644} }
	zipped := func() {
		archive := zip.NewWriter(w)
		for name, file := range files {
			entry, _ := archive.Create(name)
			_, _ = entry.Write(file.Data)
		}
		archive.Close()
	}
	module, file, _ := strings.Cut(r.URL.Path[1:], "/@v/")
	switch {
	case r.URL.Path == "/hello":
		fmt.Fprintln(w, "hello")
	case r.URL.Path == "/greeter":
		fmt.Fprintf(w, `{"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "greeter", "version": "1.0.0", "dist": {"tarball": "https://%s/greeter.tgz"}}}}`, r.Host)
	case r.URL.Path == "/greeter.tgz":
		add("package/package.json", `{"name": "greeter", "version": "1.0.0"}`)
		add("package/index.js", `console.log("hello from npm")`)
		packed := gzip.NewWriter(w)
		archive := tar.NewWriter(packed)
		_ = errors.Join(archive.AddFS(files), archive.Close(), packed.Close())
	case r.URL.Path == "/simple/greeter/":
		fmt.Fprint(w, `<!DOCTYPE html><html><a href="/greeter-1.0-py3-none-any.whl">greeter-1.0-py3-none-any.whl</a></html>`)
	case strings.HasSuffix(r.URL.Path, ".whl"):
		add("greeter.py", `print("hello from pip")`)
		add("greeter-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n")
		add("greeter-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
		add("greeter-1.0.dist-info/RECORD", "")
		zipped()
	case file == "v1.0.0.info":
		fmt.Fprint(w, `{"Version": "v1.0.0"}`)
	case file == "v1.0.0.mod":
		fmt.Fprintln(w, "module", module)
	case file == "v1.0.0.zip":
		add(module+"@v1.0.0/go.mod", "module "+module+"\n")
		add(module+"@v1.0.0/lib.go", "package lib\n")
		zipped()
	default:
		http.NotFound(w, r)
	}
}

// startSSH serves repo.git to the key in an agent that it starts. It returns the port and the
// agent's socket, and writes known_hosts.
func (s *sites) startSSH(t *testing.T) (port, socket string) {
	testenv.Need(t, "ssh", "ssh-agent", "ssh-add")
	_, key, _ := ed25519.GenerateKey(nil)
	signer, _ := ssh.NewSignerFromKey(key)
	block, _ := ssh.MarshalPrivateKey(key, "")
	socket = filepath.Join(s.dir, "agent")
	stacktest.Launch(t, exec.Command("ssh-agent", "-d", "-a", socket), "SSH_AUTH_SOCK")
	add := exec.Command("ssh-add", "-q", "-")
	add.Env, add.Stdin = []string{"SSH_AUTH_SOCK=" + socket}, strings.NewReader(string(pem.EncodeToMemory(block)))
	stacktest.Succeed(t, add)

	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		if string(offered.Marshal()) != string(signer.PublicKey().Marshal()) {
			return nil, errors.New("another key")
		}
		return nil, nil
	}}
	config.AddHostKey(signer)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	stacktest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.receivePack(conn, config)
		}
	}()
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	public := string(ssh.MarshalAuthorizedKey(signer.PublicKey()))
	stacktest.Must(t, os.WriteFile(s.dir+"/known_hosts", []byte("[git.example.com]:"+port+" "+public+"unrelated.example.com "+public), 0o644))
	return port, socket
}

// receivePack takes a push, whatever the client asks to run.
func (s *sites) receivePack(conn net.Conn, config *ssh.ServerConfig) {
	defer conn.Close()
	_, channels, global, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(global)
	for offer := range channels {
		channel, requests, err := offer.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			if _ = request.Reply(request.Type == "exec", nil); request.Type == "exec" {
				git := exec.Command("git", "receive-pack", s.dir+"/repo.git")
				input, _ := git.StdinPipe()
				go func() { _, _ = io.Copy(input, channel); input.Close() }()
				git.Stdout = channel
				_ = git.Run()
				_, _ = channel.SendRequest("exit-status", false, []byte{0, 0, 0, byte(git.ProcessState.ExitCode())})
				channel.Close()
			}
		}
	}
}
