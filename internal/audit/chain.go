package audit

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/statefile"
)

const (
	markBytes = 8
	// minKeyBytes is the least text that a signing key is made from.
	minKeyBytes = 32
)

type digest = [sha256.Size]byte

func hashRecord(r ledger.Record) digest {
	head := make([]byte, 0, 192)
	for _, n := range []uint64{r.Seq, uint64(r.Time.UnixNano()), uint64(len(r.Subject))} {
		head = binary.BigEndian.AppendUint64(head, n)
	}
	hash := sha256.New()
	hash.Write(append(head, r.Subject...))
	hash.Write(r.Data)
	return digest(hash.Sum(head[:0]))
}

// extend returns the chain's head after one more record.
func extend(head []byte, record digest) []byte {
	next := sha256.Sum256(append(slices.Clip(head), record[:]...))
	return next[:]
}

// checkpoint seals the records from First to Last. It is itself a record, which the next one seals.
type checkpoint struct {
	Version int    `json:"v"`
	First   uint64 `json:"first"`
	Last    uint64 `json:"last"`
	// Previous and Head are the chain before First and after Last.
	Previous []byte `json:"previous"`
	Head     []byte `json:"head"`
	// Marks holds the start of each record's hash, or zeros for one that was gone already. The
	// chain shows that something has changed, and the marks show what.
	Marks     []byte `json:"marks"`
	Key       string `json:"key"`
	Signature []byte `json:"signature"`

	seq uint64
}

func (c *checkpoint) signed() []byte {
	return fmt.Appendf(nil, "sluice checkpoint %d\n%d\n%d\n%x\n%x\n%x\n", c.Version, c.First, c.Last, c.Previous, c.Head, sha256.Sum256(c.Marks))
}

func (c *checkpoint) mark(seq uint64) []byte { return c.Marks[(seq-c.First)*markBytes:][:markBytes] }

// anchor is a short text that pins everything up to Last.
func (c *checkpoint) anchor() string { return fmt.Sprintf("%d:%x", c.Last, c.Head) }

// parseCheckpoint checks the form and the signature, but not whose key made it.
func parseCheckpoint(r ledger.Record) (checkpoint, error) {
	c := checkpoint{seq: r.Seq}
	err := json.Unmarshal(r.Data, &c, json.RejectUnknownMembers(true))
	key, badKey := parseKey(c.Key)
	switch count := c.Last - c.First + 1; {
	case c.Version > formatVersion:
		return c, fmt.Errorf("it has format %d: %w", c.Version, ledger.ErrNewer)
	case err != nil || badKey != nil || c.First == 0 || c.First > c.Last || c.Last >= r.Seq || count > batchRecords || uint64(len(c.Marks)) != count*markBytes:
		return c, errors.New("it is malformed")
	case !ed25519.Verify(key, c.signed(), c.Signature):
		return c, errors.New("its signature is wrong")
	}
	return c, nil
}

// lastCheckpoint returns the zero checkpoint while there is none. If the last is bad, the chain
// goes on from the newest good one, and seals the bad one for verification to name.
func (a *Auditor) lastCheckpoint(ctx context.Context) (checkpoint, error) {
	record, err := a.ledger.LastCheckpoint(ctx)
	if errors.Is(err, ledger.ErrUnknown) {
		return checkpoint{}, nil
	}
	if err != nil {
		return checkpoint{}, err
	}
	c, err := parseCheckpoint(record)
	if err != nil && !errors.Is(err, ledger.ErrNewer) {
		c = checkpoint{}
		err = a.ledger.Scan(ctx, ledger.CheckpointSubject, 1, record.Seq, func(r ledger.Record) error {
			if good, bad := parseCheckpoint(r); bad == nil {
				c = good
			}
			return nil
		})
		c.seq = record.Seq
	}
	if err != nil {
		return checkpoint{}, fmt.Errorf("the checkpoint in record %d: %w", record.Seq, err)
	}
	return c, nil
}

// firstUnsealed returns the seq of the first record that calls for another checkpoint. The last
// checkpoint alone does not, or an idle ledger would grow for ever.
func (c *checkpoint) firstUnsealed() uint64 {
	if c.seq == c.Last+1 {
		return c.seq + 1
	}
	return c.Last + 1
}

// seal extends the chain over every record up to through. Dispatchers that race agree on one chain,
// since each checkpoint is stored by compare-and-set.
func (a *Auditor) seal(ctx context.Context, through uint64) (checkpoint, error) {
	for {
		last, err := a.lastCheckpoint(ctx)
		if err != nil || last.firstUnsealed() > through {
			return last, err
		}
		c := checkpoint{
			Version: formatVersion, First: last.Last + 1, Last: min(through, last.Last+batchRecords),
			Previous: last.Head, Head: last.Head, Key: a.keys[0],
		}
		c.Marks = make([]byte, (c.Last-c.First+1)*markBytes)
		err = a.ledger.Scan(ctx, ledger.AnySubject, c.First, c.Last, func(r ledger.Record) error {
			hash := hashRecord(r)
			copy(c.mark(r.Seq), hash[:])
			c.Head = extend(c.Head, hash)
			return nil
		})
		if err != nil {
			return last, err
		}
		c.Signature = ed25519.Sign(a.key, c.signed())
		data, err := json.Marshal(c)
		if err == nil {
			err = a.ledger.AppendCheckpoint(ctx, data, last.seq)
		}
		if err != nil && !errors.Is(err, ledger.ErrLost) {
			return last, fmt.Errorf("write a checkpoint: %w", err)
		}
	}
}

const keyPrefix = "ed25519:"

func formatKey(key ed25519.PrivateKey) string {
	return keyPrefix + hex.EncodeToString(key.Public().(ed25519.PublicKey))
}

func parseKey(text string) (ed25519.PublicKey, error) {
	key, err := hex.DecodeString(strings.TrimPrefix(text, keyPrefix))
	if err != nil || len(key) != ed25519.PublicKeySize || text != keyPrefix+hex.EncodeToString(key) {
		return nil, fmt.Errorf("%.100q is not a public key as `sluice audit status` prints one", text)
	}
	return key, nil
}

// readKey derives a signing key from a file of random text.
func readKey(path string) (ed25519.PrivateKey, error) {
	text, err := readSecret(path)
	if err == nil && len(text) < minKeyBytes {
		err = fmt.Errorf("%s must hold at least %d random characters; `openssl rand -hex 32` makes some", path, minKeyBytes)
	}
	seed := sha256.Sum256([]byte(text))
	return ed25519.NewKeyFromSeed(seed[:]), err
}

func readSecret(path string) (string, error) {
	text, err := os.ReadFile(path)
	return strings.TrimSpace(string(text)), err
}

// ensureRandomFile fills path with random text, unless it exists or another process gets there first.
func ensureRandomFile(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := path + "." + rand.Text()
	if err := statefile.Write(draft, []byte(rand.Text()+rand.Text()+"\n")); err != nil {
		return err
	}
	defer os.Remove(draft)
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolders(path)
}

// syncFolders makes a new file's name durable, and those of new folders just above it.
func syncFolders(path string) error {
	const depth = 3
	for i := range depth {
		path = filepath.Dir(path)
		folder, err := os.Open(path)
		if err == nil {
			err = errors.Join(folder.Sync(), folder.Close())
		}
		if err != nil && i == 0 && !errors.Is(err, fs.ErrPermission) { // Windows syncs no folders
			return err
		}
	}
	return nil
}
