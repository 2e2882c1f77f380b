//go:build linux

package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json/v2"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
)

// must returns a value that no failure of Sluice could withhold.
func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// secure turns the output of `sluice nats-config` into signed accounts with the same rights, and
// every context into one with a credentials file and a certificate. It returns the servers' settings.
func (f *Fleet) secure(passwords string) (accounts, tls string) {
	accounts, creds := f.signAccounts(passwords)
	ca, cert, key := f.certify()
	for _, kind := range []keyring.Kind{keyring.Services, keyring.Operators, keyring.Agents} {
		for _, name := range must(f.Keys().Names(kind)) {
			c := must(f.Keys().Load(kind, name))
			c.Password, c.Creds, c.CA, c.Cert, c.Key = "", creds[c.User], ca, cert, key
			f.Write(fmt.Sprintf("../state/%s/%s.json", kind, name), string(must(json.Marshal(c))))
		}
	}
	return accounts, fmt.Sprintf("tls { ca_file: %q, cert_file: %q, key_file: %q, verify: true, timeout: 10 }", ca, cert, key)
}

// certify makes an authority, and one certificate for both ends of a connection.
func (f *Fleet) certify() (caFile, certFile, keyFile string) {
	write := func(name, kind string, der []byte) string {
		return f.Write("../tls/"+name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	signer, key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	expiry := time.Now().Add(24 * time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, NotAfter: expiry,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, NotAfter: expiry, IPAddresses: []net.IP{net.ParseIP(f.Host)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	return write("ca.pem", "CERTIFICATE", must(x509.CreateCertificate(rand.Reader, ca, ca, signer.Public(), signer))),
		write("cert.pem", "CERTIFICATE", must(x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), signer))),
		write("key.pem", "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

// account is one of those that `sluice nats-config` prints.
type account struct {
	JetStream string
	Users     []struct {
		User        string
		Permissions struct{ Publish, Subscribe jwt.Permission }
	}
	Exports []struct {
		Service, Stream   jwt.Subject
		ResponseThreshold string
	}
	Imports []struct {
		Service, Stream struct {
			Account string
			Subject jwt.Subject
		}
	}
}

// signAccounts returns the configuration of a server in operator mode, and each user's credentials file.
func (f *Fleet) signAccounts(passwords string) (config string, creds map[string]string) {
	settings, text, _ := strings.Cut(passwords, "accounts: ")
	const system = "SYS"
	accounts := map[string]account{system: {}}
	stacktest.Must(f.T, json.Unmarshal([]byte(text), &accounts, json.MatchCaseInsensitiveNames(true)))
	keys, ids := map[string]nkeys.KeyPair{}, map[string]string{}
	for name := range accounts {
		keys[name] = must(nkeys.CreateAccount())
		ids[name] = must(keys[name].PublicKey())
	}
	operator, signed, creds := must(nkeys.CreateOperator()), map[string]string{}, map[string]string{}
	for name, a := range accounts {
		signed[ids[name]] = must(a.claims(name, ids).Encode(operator))
		for _, user := range a.Users {
			key := must(nkeys.CreateUser())
			claims := jwt.NewUserClaims(must(key.PublicKey()))
			claims.Name, claims.Pub, claims.Sub = user.User, user.Permissions.Publish, user.Permissions.Subscribe
			file := must(jwt.FormatUserConfig(must(claims.Encode(keys[name])), must(key.Seed())))
			creds[user.User] = f.Write("../creds/"+user.User+".creds", string(file))
		}
	}
	return fmt.Sprintf("%soperator: %q\nsystem_account: %q\nresolver: MEMORY\nresolver_preload: %s\n", settings,
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)), ids[system], must(json.Marshal(signed))), creds
}

func (a account) claims(name string, ids map[string]string) *jwt.AccountClaims {
	claims := jwt.NewAccountClaims(ids[name])
	if claims.Name = name; a.JetStream != "" {
		claims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	}
	for _, e := range a.Exports {
		export := &jwt.Export{Subject: e.Stream, Type: jwt.Stream}
		if e.Service != "" {
			export.Subject, export.Type = e.Service, jwt.Service
			export.ResponseThreshold, _ = time.ParseDuration(e.ResponseThreshold) // none means the default
		}
		claims.Exports.Add(export)
	}
	for _, i := range a.Imports {
		from, kind := i.Stream, jwt.Stream
		if i.Service.Subject != "" {
			from, kind = i.Service, jwt.Service
		}
		claims.Imports.Add(&jwt.Import{Account: ids[from.Account], Subject: from.Subject, Type: kind})
	}
	return claims
}
