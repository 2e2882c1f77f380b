package audit

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/ledger"
)

// formatVersion covers lines, checkpoints and cursors.
const formatVersion = 1

// Line is a record as exports and the archive hold it, one to a line.
type Line struct {
	Version int            `json:"v"`
	Seq     uint64         `json:"seq"`
	Time    time.Time      `json:"time"`
	Subject string         `json:"subject"`
	Data    jsontext.Value `json:"data,omitzero"`
	// Base64 takes the place of Data for bytes that a JSON encoder would change.
	Base64 []byte `json:"base64,omitzero"`
}

func newLine(r ledger.Record) Line {
	line := Line{Version: formatVersion, Seq: r.Seq, Time: r.Time, Subject: r.Subject, Data: bytes.Clone(r.Data)}
	if line.Data.Kind() != '{' || line.Data.Format() != nil || !bytes.Equal(line.Data, r.Data) {
		line.Data, line.Base64 = nil, r.Data
	}
	return line
}

// parseLine reads one line of an export or of the archive.
func parseLine(text []byte) (Line, error) {
	var line Line
	err := json.Unmarshal(text, &line, json.RejectUnknownMembers(true))
	switch {
	case line.Version > formatVersion:
		return line, fmt.Errorf("the line has format %d: %w", line.Version, ledger.ErrNewer)
	case err == nil && (line.Seq == 0 || line.Data != nil && line.Base64 != nil):
		return line, fmt.Errorf(`a line needs a "seq", and only one of "data" and "base64"`)
	}
	return line, err
}

// Record returns the record, byte for byte.
func (l Line) Record() ledger.Record {
	record := ledger.Record{Seq: l.Seq, Time: l.Time, Subject: l.Subject, Data: l.Data}
	if l.Data == nil {
		record.Data = l.Base64
	}
	return record
}
