package embedded

import (
	"crypto/subtle"
	"errors"
	"math"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/keyring"
)

// ReloadUsers admits users added to the keyring and disconnects removed ones. It leaves other accounts
// alone. The server's own reload rebuilds them all, which drops logins and requests, and can crash it
// if a client subscribes meanwhile.
func (s *Server) ReloadUsers() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	options, accounts, err := s.options()
	if err != nil {
		return err
	}
	running := s.current.Load()
	for _, account := range accounts {
		if err := register(running, account); err != nil {
			return err
		}
	}
	return s.door.admit(running, options.Users)
}

// register adds an account, unless the server has it.
func register(running *server.Server, wanted keyring.Account) error {
	services, err := running.LookupAccount(keyring.ServiceAccount)
	if err != nil {
		return err
	}
	account, isNew := running.LookupOrRegisterAccount(wanted.Name)
	if !isNew {
		return nil
	}
	err = account.AddStreamImport(services, wanted.Replies, "")
	for _, subject := range wanted.Requests {
		err = errors.Join(err, account.AddServiceImport(services, subject, subject))
	}
	if wanted.Calls == "" {
		return err
	}
	return errors.Join(err,
		account.AddServiceExport(wanted.Calls, []*server.Account{services}),
		account.SetServiceExportResponseThreshold(wanted.Calls, keyring.CallTime),
		services.AddServiceImport(account, wanted.Calls, wanted.Calls))
}

// door checks logins.
type door struct {
	mu    sync.RWMutex
	users map[string]*server.User
}

// Check implements [server.Authentication].
func (d *door) Check(c server.ClientAuthentication) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	login := c.GetOpts()
	user := d.users[login.Username]
	if user == nil || subtle.ConstantTimeCompare([]byte(user.Password), []byte(login.Password)) != 1 {
		return false
	}
	c.RegisterUser(user)
	return true
}

// admit replaces the users, and disconnects those whose login no longer holds.
func (d *door) admit(running *server.Server, list []*server.User) (err error) {
	users := map[string]*server.User{}
	for _, user := range list {
		if user.Account, err = running.LookupAccount(user.Account.Name); err != nil {
			return err
		}
		users[user.Username] = user
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.users
	d.users = users
	for name, old := range before {
		if user := users[name]; user != nil && user.Password == old.Password {
			continue
		}
		open, err := running.Connz(&server.ConnzOptions{Account: old.Account.Name, Limit: math.MaxInt32})
		if err != nil {
			return err
		}
		for _, conn := range open.Conns {
			_ = running.DisconnectClientByID(conn.Cid) // fails only if it has gone
		}
	}
	return nil
}
