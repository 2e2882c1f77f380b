package egress

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/internal/output"
)

const (
	httpsPort = 443
	// placeholderPrefix starts what a sandbox holds in a secret's place. It opens nothing.
	placeholderPrefix = "sluice-placeholder-"
	// A secret is long enough to be told from ordinary text, and fits a header.
	minSecret, maxSecret = 8, 16 << 10
)

type credential struct {
	config.Credential
	hosts         hostlist.List
	secret, value string
	masker        *masker
}

func loadCredential(entry config.Credential, getenv func(string) string) (*credential, error) {
	c := &credential{Credential: entry, hosts: hostlist.Of(entry.Hosts...), secret: getenv(entry.SecretEnv)}
	if entry.SecretFile != "" {
		data, err := os.ReadFile(entry.SecretFile)
		if err != nil {
			return nil, err
		}
		c.secret = string(data)
	}
	c.secret = strings.TrimSpace(c.secret)
	if len(c.secret) < minSecret || len(c.secret) > maxSecret || !httpguts.ValidHeaderFieldValue(c.secret) {
		return nil, fmt.Errorf("%s must hold one line of %d to %d bytes", cmp.Or(entry.SecretFile, "$"+entry.SecretEnv), minSecret, maxSecret)
	}
	for i := range c.hosts {
		c.hosts[i].Port = cmp.Or(c.hosts[i].Port, httpsPort)
	}
	forms := output.Encodings(c.secret)
	switch {
	case c.Header != "":
		c.value = c.secret
	case c.User != "":
		token := basicToken(c.User, c.secret)
		c.value, forms = "Basic "+token, append(forms, token)
	default:
		c.value = "Bearer " + c.secret
	}
	c.masker = newMasker(forms)
	return c, nil
}

// addTo reports whether it did. It leaves alone a value of the client's own, such as a short-lived
// token that the host gave it.
func (c *credential) addTo(header http.Header) bool {
	name := cmp.Or(c.Header, "Authorization")
	given := header.Get(name)
	decoded, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(given, "Basic "))
	if given != "" && !strings.Contains(given+string(decoded), placeholderPrefix) {
		return false
	}
	header.Set(name, c.value)
	return true
}

// authority is a certificate authority that one job trusts. Its key stays in memory.
type authority struct {
	key  *ecdsa.PrivateKey
	root *x509.Certificate
}

func newAuthority() (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	a := &authority{key: key}
	a.root, err = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Sluice proxy"}, IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, key)
	return a, err
}

func (a *authority) sign(template *x509.Certificate, key *ecdsa.PrivateKey) (*x509.Certificate, error) {
	template.BasicConstraintsValid = true
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, cmp.Or(a.root, template), key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func (a *authority) certify(host string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Sluice proxy"}}, DNSNames: []string{host},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{address}
	}
	leaf, err := a.sign(template, key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}, nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
