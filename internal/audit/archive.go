package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/gzip"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/statefile"
)

const (
	segmentName = "%016d-%016d.jsonl.gz"
	// maxLineBytes has room for the largest NATS message in base64.
	maxLineBytes = 12 << 20
	// indexField tags the field of the gzip header that holds a hash of each subject in the file,
	// so that finding one job opens few files.
	indexField = "SJ"
)

// archive is a folder of gzipped JSON Lines, which are written once and never changed.
type archive struct{ dir string }

// segment is one file, with the records from first to last.
type segment struct {
	path        string
	first, last uint64
}

func (a archive) idPath() string { return filepath.Join(a.dir, "id") }

// id tells this folder from another dispatcher's. It is empty until the folder is claimed.
func (a archive) id() string {
	id, _ := readSecret(a.idPath()) // what cannot be read is not the archive
	return id
}

func (a archive) write(first, last uint64, records []ledger.Record) error {
	var file bytes.Buffer
	packer := gzip.NewWriter(&file)
	packer.Extra = subjectIndex(records)
	for _, record := range records {
		line, err := json.Marshal(newLine(record))
		if err == nil {
			_, err = packer.Write(append(line, '\n'))
		}
		if err != nil {
			return err
		}
	}
	if err := packer.Close(); err != nil {
		return err
	}
	path := filepath.Join(a.dir, fmt.Sprintf(segmentName, first, last))
	if err := statefile.Write(path, file.Bytes()); err != nil {
		return err
	}
	return syncFolders(path)
}

func subjectHash(subject string) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(subject)))
}

func subjectIndex(records []ledger.Record) []byte {
	var hashes []byte
	seen := map[string]bool{}
	for _, record := range records {
		if !seen[record.Subject] {
			hashes, seen[record.Subject] = append(hashes, subjectHash(record.Subject)...), true
		}
	}
	return append(binary.LittleEndian.AppendUint16([]byte(indexField), uint16(len(hashes))), hashes...)
}

// segments lists the files in order. After a crash, two may overlap.
func (a archive) segments() ([]segment, error) {
	entries, err := os.ReadDir(a.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var segments []segment
	for _, entry := range entries {
		s := segment{path: filepath.Join(a.dir, entry.Name())}
		if _, err := fmt.Sscanf(entry.Name(), segmentName, &s.first, &s.last); err == nil && entry.Name() == fmt.Sprintf(segmentName, s.first, s.last) {
			segments = append(segments, s)
		}
	}
	return segments, err
}

// load returns what can be read of the records, in order, and what is wrong with the file. It
// returns nothing if the index shows that none is on subject.
func (s segment) load(subject string) (records []ledger.Record, damage problems, err error) {
	file, err := os.Open(s.path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	broken := func(cause error) {
		damage.add(Edited, s.first, s.last, fmt.Sprintf("%s is damaged: %.200v", s.path, cause))
	}
	unpacker, err := gzip.NewReader(file)
	if err != nil {
		broken(err)
		return nil, damage, nil
	}
	index, indexed := bytes.CutPrefix(unpacker.Extra, []byte(indexField))
	if indexed && subject != ledger.AnySubject && !bytes.Contains(index, subjectHash(subject)) {
		return nil, nil, nil
	}
	err = readLines(unpacker, func(line Line, bad error) {
		switch {
		case bad != nil && len(damage) == 0:
			broken(bad)
		case bad == nil && (line.Seq < s.first || line.Seq > s.last):
			damage.add(Inserted, line.Seq, line.Seq, describe(line.Subject)+", in "+s.path)
		case bad == nil:
			records = append(records, line.Record())
		}
	})
	if errors.Is(err, ledger.ErrNewer) {
		return nil, nil, fmt.Errorf("%s: %w", s.path, err)
	}
	if len(damage) == 0 && err != nil {
		broken(err)
	} else if len(damage) == 0 && indexed && subject == ledger.AnySubject && !bytes.Equal(unpacker.Extra, subjectIndex(records)) {
		broken(errors.New("its index of jobs does not fit its records"))
	}
	slices.SortStableFunc(records, func(a, b ledger.Record) int { return cmp.Compare(a.Seq, b.Seq) })
	return records, damage, nil
}

// readLines visits each line of an export, with the reason if it is no [Line].
func readLines(r io.Reader, visit func(Line, error)) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxLineBytes)
	for number := 1; lines.Scan(); number++ {
		line, err := parseLine(lines.Bytes())
		if err != nil {
			err = fmt.Errorf("line %d: %w", number, err)
		}
		if errors.Is(err, ledger.ErrNewer) {
			return err
		}
		visit(line, err)
	}
	return lines.Err()
}
