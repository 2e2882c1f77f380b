package audit

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/ledger"
)

func sealedStory(s *site) []Line {
	for range 3 {
		s.fill(3)
		s.sealAll()
	}
	lines, _, _ := s.export()
	return lines
}

func verifyFile(t rapid.TB, keys []string, from uint64, anchor string, lines []Line) Verdict {
	t.Helper()
	var file bytes.Buffer
	for _, line := range lines {
		if err := json.MarshalWrite(&file, line); err != nil {
			t.Fatal(err)
		}
		file.WriteByte('\n')
	}
	v, err := NewVerifier(keys, from, anchor)
	if err != nil {
		t.Fatal(err)
	}
	verdict, err := v.VerifyLines(&file)
	if err != nil {
		t.Fatal(err)
	}
	return verdict
}

func names(v Verdict, harm Harm, seq uint64) bool {
	return slices.ContainsFunc(v.Problems, func(p Problem) bool { return p.Harm == harm && p.First == seq && p.Last == seq })
}

func TestAnyHarmToOneRecordIsNamed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	whole := sealedStory(s)
	if v := verifyFile(t, s.keys, 1, "", whole); len(v.Problems) > 0 || v.Checkpoints != 3 || v.Records != uint64(len(whole)-1) {
		t.Fatalf("%+v", v)
	}
	rapid.Check(t, func(t *rapid.T) {
		lines := slices.Clone(whole)
		i := rapid.IntRange(0, len(lines)-2).Draw(t, "record")
		forged := lines[i].Record()
		switch rapid.IntRange(0, 2).Draw(t, "part") {
		case 0:
			forged.Data = bytes.Clone(forged.Data)
			forged.Data[rapid.IntRange(0, len(forged.Data)-1).Draw(t, "byte")] ^= rapid.ByteMin(1).Draw(t, "bits")
		case 1:
			forged.Time = forged.Time.Add(time.Second)
		case 2:
			forged.Subject += "x"
		}
		harm := rapid.SampledFrom([]Harm{Edited, Missing, Inserted}).Draw(t, "harm")
		switch harm {
		case Edited:
			lines[i] = newLine(forged)
		case Missing:
			lines = slices.Delete(lines, i, i+1)
		case Inserted:
			lines = slices.Insert(lines, rapid.IntRange(i, len(lines)).Draw(t, "place"), newLine(forged))
		}
		v := verifyFile(t, s.keys, 1, "", lines)
		alone := len(v.Problems) == 1 || whole[i].Subject == ledger.CheckpointSubject // which takes the proof of others along
		if !names(v, harm, forged.Seq) || !alone {
			t.Fatalf("record %d is %s, and the problems are %v", forged.Seq, harm, v.Problems)
		}
	})
}

func TestARecordThatIsRewrittenOrCutBackIsNoticed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	lines := sealedStory(s)
	anchor := verifyFile(t, s.keys, 1, "", lines).Anchor
	firstSeal := slices.IndexFunc(lines, func(l Line) bool { return l.Subject == ledger.CheckpointSubject })
	appended := lines[0]
	appended.Seq = uint64(len(lines) + 1)

	for name, c := range map[string]struct {
		lines  []Line
		from   uint64
		anchor string
		want   string
	}{
		"whole, with its anchor":  {lines, 1, anchor, ""},
		"a later part":            {lines[firstSeal+5:], lines[firstSeal+5].Seq, anchor, ""},
		"a later part, unstated":  {lines[5:], 1, "", "missing: records 1 to 5"},
		"no last checkpoint":      {lines[:len(lines)-1], 1, "", "no checkpoint covers it"},
		"one more record":         {append(slices.Clone(lines), appended), 1, "", "no checkpoint covers it"},
		"cut at a checkpoint":     {lines[:firstSeal+1], 1, anchor, "cut back"},
		"sealed with another key": {sealedStory(newSite(t)), 1, "", "untrusted key"},
	} {
		got := fmt.Sprint(verifyFile(t, s.keys, c.from, c.anchor, c.lines).Problems)
		if !strings.Contains(got, c.want) || c.want == "" && got != "[]" {
			t.Errorf("%s: got %s, want %q", name, got, c.want)
		}
	}
}

func TestCheckpointsOfTwoChainsDoNotJoin(t *testing.T) {
	t.Parallel()
	ours := newSite(t)
	theirs := newSite(t).another(func(o *Options) { o.State = ours.State })
	ours.put(longJob("ours")...)
	theirs.put(longJob("theirs")...)
	ours.sealAll()
	theirs.sealAll()
	// The second checkpoint covers the first, so that record is kept as theirs, beside ours.
	first, _, _ := ours.export()
	second := sealedStory(theirs)[3:]
	if got := fmt.Sprint(verifyFile(t, ours.keys, 1, "", slices.Concat(first, second)).Problems); !strings.Contains(got, "another chain") {
		t.Errorf("got %s", got)
	}
}

func TestRacingDispatchersMakeOneChain(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	sealers := []*site{s, s.another(func(*Options) {}), s.another(func(*Options) {})}
	for range 5 {
		s.fill(10)
		var group sync.WaitGroup
		for _, sealer := range sealers {
			group.Go(func() {
				if _, err := sealer.Seal(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
	}
	if v := s.verify(); len(v.Problems) > 0 || v.Checkpoints != 5 {
		t.Errorf("%+v", v)
	}
}

func TestAJobPurgedFromTheLedgerIsNamed(t *testing.T) {
	t.Parallel()
	for _, sealedFirst := range []bool{true, false} {
		s := newSite(t)
		gone := longJob("gone")
		s.put(slices.Concat(longJob("before"), gone, longJob("after"))...)
		if sealedFirst {
			s.sealAll()
		}
		must(t, s.ledger.Purge(t.Context(), ledger.JobSubject(gone[0].Agent, "gone"), 100))
		expectEqual(t, "in the ledger", s.verify().Problems, []Problem{{Missing, 4, 6, ""}})
		s.moveAll()
		expectEqual(t, "in the archive", s.verify().Problems, []Problem{{Missing, 4, 6, ""}})
	}
}

func TestABadCheckpointIsNamedAndTheChainGoesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(longJob("before")...)
	s.sealAll()
	must(t, s.ledger.AppendCheckpoint(t.Context(), []byte(`{"v":1,"first":4,"last":4}`), 4))
	s.put(longJob("after")...)
	if v := s.verify(); len(v.Problems) != 1 || !names(v, Edited, 5) || v.Records != 7 {
		t.Errorf("%+v", v)
	}
}

func TestHarmToTheArchiveIsNamed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(slices.Concat(longJob("one"), longJob("two"))...)
	s.moveAll()
	segments, err := s.archive.segments()
	must(t, err)
	path := segments[0].path
	packed, err := os.ReadFile(path)
	must(t, err)
	var plain bytes.Buffer
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	_, err = plain.ReadFrom(unpacker)
	must(t, err)
	lines := slices.Collect(strings.Lines(plain.String()))
	repack := func(index []byte, lines ...string) []byte {
		var file bytes.Buffer
		packer := gzip.NewWriter(&file)
		packer.Extra = index
		_, err := packer.Write([]byte(strings.Join(lines, "")))
		must(t, err)
		must(t, packer.Close())
		return file.Bytes()
	}
	for want, file := range map[string][]byte{
		"[]":                                     repack(nil, lines...),
		"[edited: record 1: an event of job one": repack(nil, strings.Replace(plain.String(), `"allow"`, `"deny"`, 1)),
		"[missing: record 5]":                    repack(nil, slices.Delete(slices.Clone(lines), 4, 5)...),
		"[inserted: record 2: an event of job":   repack(nil, append(slices.Clone(lines), lines[1])...),
		"[inserted: record 99: an event of job":  repack(nil, append(slices.Clone(lines), strings.Replace(lines[1], `"seq":2`, `"seq":99`, 1))...),
		"is damaged: unexpected EOF":             packed[:len(packed)-4],
		"is damaged: its index":                  repack(subjectIndex(nil), lines...),
	} {
		must(t, os.WriteFile(path, file, 0o600))
		if got := fmt.Sprint(s.verify().Problems); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	must(t, os.Remove(path))
	expectEqual(t, "a deleted file", s.verify().Problems, []Problem{{Missing, 1, 6, ""}})
}

func TestHarmToClickHouseIsNamed(t *testing.T) {
	t.Parallel()
	for _, moved := range []bool{false, true} {
		t.Run(fmt.Sprint("moved=", moved), func(t *testing.T) {
			t.Parallel()
			s := newSite(t).withClickHouse()
			s.put(slices.Concat(longJob("one"), longJob("two"))...)
			s.sealAll()
			if s.ship(); moved {
				s.moveAll()
			}
			for _, table := range []string{"records", "job_versions"} {
				s.sql("CREATE TABLE whole_" + table + " ENGINE = Memory AS SELECT * FROM " + table)
			}
			edit := func(column, value string) string {
				return strings.Replace(string(rowColumns()), " "+column+",", " "+value+",", 1)
			}
			for _, c := range []struct{ table, rows, want string }{
				{"records", "seq, time, subject, if(seq = 3, replaceOne(data, 'ok ', 'no '), data), step FROM ?", "edited: record 3: an event of job one"},
				{"records", "* FROM ? WHERE seq != 5", "missing: record 5"},
				{"records", "* FROM ? UNION ALL SELECT seq, time, subject, '{}', step FROM ? WHERE seq = 2", "inserted: record 2: an event of job one"},
				{"records", "* FROM ? UNION ALL SELECT seq + 1000, time, subject, data, step FROM ? WHERE seq = 2", "inserted: record 1002"},
				{"job_versions", edit("command", "if(seq = 4, 'true', command)") + " FROM ?", "edited: record 4: the column command of the row of job two"},
				{"job_versions", "* FROM ? WHERE id != 'one'", "missing: record 1: the row of job one"},
				{"job_versions", "* FROM ? UNION ALL SELECT seq + 1, " + string(rowColumns())[len("seq, "):] + " FROM ? WHERE seq = 1", "inserted: record 2: the row of job one"},
			} {
				s.sql("TRUNCATE TABLE " + c.table)
				s.sql("INSERT INTO " + c.table + " SELECT " + strings.ReplaceAll(c.rows, "?", "whole_"+c.table))
				if got := fmt.Sprint(s.verify().Problems); !strings.Contains(got, c.want) {
					t.Errorf("got %s, want %s", got, c.want)
				}
				s.sql("TRUNCATE TABLE " + c.table)
				s.sql("INSERT INTO " + c.table + " SELECT * FROM whole_" + c.table)
			}
			s.expectWhole()
		})
	}
}
