package keyring

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/statefile"
	"github.com/sluice/sluice/wire"
)

// A bearer token is sluice_NAME.SECRET. Dispatchers know only its hash.
const tokenPrefix = "sluice_"

// TokenPath returns where an agent's bearer token is kept.
func (k Keyring) TokenPath(agent string) string {
	return filepath.Join(k.State, string(Agents), agent+".token")
}

// Token returns an agent's bearer token, or "" if this keyring has none.
func (k Keyring) Token(agent string) string {
	data, _ := os.ReadFile(k.TokenPath(agent))
	return strings.TrimSpace(string(data))
}

// TokenHash is [HashToken] of an agent's token, or "" if this keyring has none.
func (k Keyring) TokenHash(agent string) string {
	if token := k.Token(agent); token != "" {
		return HashToken(token)
	}
	return ""
}

func (k Keyring) ensureToken(agent string) error {
	if _, err := os.Stat(k.TokenPath(agent)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return statefile.Write(k.TokenPath(agent), []byte(tokenPrefix+agent+"."+rand.Text()+"\n"))
}

// HashToken returns what the registry stores of a token.
func HashToken(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// TokenAgent returns whose token this claims to be.
func TokenAgent(token string) (agent string, ok bool) {
	rest, ok := strings.CutPrefix(token, tokenPrefix)
	agent, _, _ = strings.Cut(rest, ".")
	return agent, ok && wire.ValidName(agent)
}
