package yamlfile

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time such as 30s, 5m, 1h30m or 7d. It is never negative, and only 0
// may lack a unit.
type Duration time.Duration

const day = 24 * time.Hour

// Std returns d as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	bad := fmt.Errorf("expected a duration such as 30s, 5m, 2h or 7d, found %.80q", text)
	rest := strings.ToLower(strings.Join(strings.Fields(string(text)), ""))
	var days time.Duration
	if count, after, ok := strings.Cut(rest, "d"); ok {
		n, ok := scale(count, int64(day))
		if !ok {
			return bad
		}
		days, rest = time.Duration(n), after
		if rest == "" {
			rest = "0"
		}
	}
	part, err := time.ParseDuration(rest)
	if err != nil || part < 0 || days+part < 0 {
		return bad
	}
	*d = Duration(days + part)
	return nil
}

func (d Duration) String() string {
	if d > 0 && d.Std()%day == 0 {
		return fmt.Sprintf("%dd", int64(d.Std()/day))
	}
	return strings.Replace(strings.Replace(d.Std().String(), "m0s", "m", 1), "h0m", "h", 1)
}

// Size is a number of bytes, such as 4096, 512MiB, 2 GB or 1g. KB, MB, GB and TB are powers of
// 1000; KiB, Ki and a bare K (as Docker and systemd read it) are powers of 1024.
type Size int64

// Sizes.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	lower := strings.ToLower(strings.TrimSpace(string(text)))
	number := strings.TrimRight(lower, "kmgtib")
	unit := sizeUnit(lower[len(number):])
	n, ok := scale(strings.TrimSpace(number), unit)
	if !ok || unit == 0 || unit == 1 && strings.Contains(number, ".") {
		return fmt.Errorf("expected a size such as 64KiB, 512MiB or 2GB, found %.80q", text)
	}
	*s = Size(n)
	return nil
}

// sizeUnit returns the bytes in a lower-case unit, or 0 if it is unknown.
func sizeUnit(unit string) int64 {
	if unit == "" || unit == "b" {
		return 1
	}
	power := strings.IndexByte("kmgt", unit[0]) + 1
	switch suffix := unit[1:]; {
	case power > 0 && suffix == "b":
		return int64(math.Pow10(3 * power))
	case power > 0 && (suffix == "" || suffix == "i" || suffix == "ib"):
		return 1 << (10 * power)
	default:
		return 0
	}
}

func (s Size) String() string {
	for _, unit := range []string{"TiB", "TB", "GiB", "GB", "MiB", "MB", "KiB", "KB"} {
		if bytes := Size(sizeUnit(strings.ToLower(unit))); s != 0 && s%bytes == 0 {
			return fmt.Sprintf("%d%s", int64(s/bytes), unit)
		}
	}
	return fmt.Sprintf("%dB", int64(s))
}

// scale multiplies a plain decimal number by unit, unless that overflows.
func scale(number string, unit int64) (int64, bool) {
	if strings.Trim(number, "0123456789.") != "" {
		return 0, false
	}
	if whole, err := strconv.ParseInt(number, 10, 64); err == nil {
		return whole * unit, unit > 0 && whole <= math.MaxInt64/unit
	}
	n, err := strconv.ParseFloat(number, 64)
	n = math.Ceil(n * float64(unit))
	return int64(n), err == nil && n < math.MaxInt64
}
