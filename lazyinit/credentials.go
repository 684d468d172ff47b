package lazyinit

import (
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Credentials is one immutable reading of a [Source]. It prints as "[redacted]"
// with fmt, JSON and slog, and is safe for concurrent use. The zero value has no
// keys.
type Credentials struct {
	// values is a function because printers that use reflection, as fmt does
	// for an unexported field, cannot look inside one.
	values func() map[string]string
}

// NewCredentials copies data. Use it to test a builder without a guard.
func NewCredentials(data map[string][]byte) Credentials {
	values := make(map[string]string, len(data))
	for key, value := range data {
		values[key] = string(value)
	}
	return Credentials{func() map[string]string { return values }}
}

// Text returns a required key as text, without what editors and shells add: a
// byte order mark, the last LF or CRLF, and blank lines after it. UTF-16 with
// such a mark, which Windows PowerShell writes, is decoded. Spaces within a line
// and at its ends are kept. The error names the key if it is missing, blank or
// not text.
func (c Credentials) Text(key string) (string, error) {
	raw, err := c.required(key)
	if err != nil {
		return "", err
	}
	text := decodeText(raw)
	if strings.TrimSpace(text) == "" {
		return "", &keyError{key, "is empty"}
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", &keyError{key, "is not UTF-8 text; save it as UTF-8, or read it with Bytes"}
	}
	return text, nil
}

// Bytes returns a copy of a required key, exactly as stored. The error names the
// key if it is missing or empty.
func (c Credentials) Bytes(key string) ([]byte, error) {
	raw, err := c.required(key)
	if err != nil {
		return nil, err
	}
	return []byte(raw), nil
}

// Has reports whether an optional key is present and not blank.
func (c Credentials) Has(key string) bool {
	return strings.TrimSpace(decodeText(c.content()[key])) != ""
}

// Keys returns the names of all keys, sorted.
func (c Credentials) Keys() []string { return slices.Sorted(maps.Keys(c.content())) }

// Format writes "[redacted]", whatever the verb.
func (Credentials) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns "[redacted]", for JSON, YAML and other encoders.
func (Credentials) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// LogValue returns "[redacted]".
func (Credentials) LogValue() slog.Value { return slog.StringValue(redacted) }

func (c Credentials) content() map[string]string {
	if c.values == nil {
		return nil
	}
	return c.values()
}

func (c Credentials) isZero() bool { return c.values == nil }

func (c Credentials) equal(other Credentials) bool { return maps.Equal(c.content(), other.content()) }

func (c Credentials) required(key string) (string, error) {
	raw, found := c.content()[key]
	if !found {
		return "", &keyError{key, fmt.Sprintf("is missing; found %q", c.Keys())}
	}
	if raw == "" {
		return "", &keyError{key, "is empty"}
	}
	return raw, nil
}

type keyError struct{ key, problem string }

func (e *keyError) Error() string { return fmt.Sprintf("%skey %q %s", errorPrefix, e.key, e.problem) }

func decodeText(raw string) string {
	switch {
	case len(raw)%2 != 0:
	case strings.HasPrefix(raw, "\xff\xfe"):
		raw = decodeUTF16(raw, binary.LittleEndian)
	case strings.HasPrefix(raw, "\xfe\xff"):
		raw = decodeUTF16(raw, binary.BigEndian)
	}
	text := strings.TrimLeft(raw, "\ufeff")
	// Cut at the first line end after the content. Spaces before it may be part
	// of a password.
	content := len(strings.TrimRight(text, " \t\r\n"))
	if lineEnd := strings.IndexAny(text[content:], "\r\n"); lineEnd >= 0 {
		return text[:content+lineEnd]
	}
	return text
}

// decodeUTF16 returns malformed input as it is, for Text to refuse.
func decodeUTF16(raw string, order binary.ByteOrder) string {
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16([]byte(raw[2*i : 2*i+2]))
	}
	runes := utf16.Decode(units)
	if !slices.Equal(utf16.Encode(runes), units) {
		return raw
	}
	return string(runes)
}
