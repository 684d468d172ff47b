package lazyinit

import (
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/lazyinit/internal/secret"
)

// Credentials is one immutable reading of a [Source]. It prints as "[redacted]"
// with fmt, JSON and slog, and is safe for concurrent use. The zero value has no
// keys.
type Credentials struct {
	// load is a function so that no printer can reach the values by reflection, as fmt
	// would if the Credentials were in an unexported field.
	load func() *snapshot
}

// NewCredentials copies data. Use it to test a builder without a guard.
func NewCredentials(data map[string][]byte) Credentials {
	return snapshotOf(data).credentials()
}

func (s *snapshot) credentials() Credentials { return Credentials{func() *snapshot { return s }} }

// Text returns the value of a required key as text. It removes what editors and
// shells add: a byte order mark, the final LF or CRLF, and blank lines after it. It
// keeps the spaces within a line and at its ends. It decodes UTF-16 that has a byte
// order mark, which Windows PowerShell writes. If the key is missing, blank or not
// text, the error names the key.
func (c Credentials) Text(key string) (string, error) {
	raw, err := c.required(key)
	if err != nil {
		return "", err
	}
	value := decodeText(raw)
	if strings.TrimSpace(value) == "" {
		return "", &keyError{key, "is empty"}
	}
	if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return "", &keyError{key, "is not UTF-8 text; save it as UTF-8, or read it with Bytes"}
	}
	return value, nil
}

// Bytes returns a copy of a required key's value, exactly as it is stored. If the
// key is missing or empty, the error names the key.
func (c Credentials) Bytes(key string) ([]byte, error) {
	raw, err := c.required(key)
	if err != nil {
		return nil, err
	}
	return []byte(raw), nil
}

// Has reports whether an optional key is present and not blank.
func (c Credentials) Has(key string) bool {
	return strings.TrimSpace(decodeText(c.values()[key])) != ""
}

// Keys returns the names of all keys, sorted.
func (c Credentials) Keys() []string { return slices.Sorted(maps.Keys(c.values())) }

// Format writes "[redacted]", whatever the verb.
func (Credentials) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, secret.Redacted) }

// MarshalText returns "[redacted]", for JSON, YAML and other encoders.
func (Credentials) MarshalText() ([]byte, error) { return []byte(secret.Redacted), nil }

// LogValue returns "[redacted]".
func (Credentials) LogValue() slog.Value { return slog.StringValue(secret.Redacted) }

func (c Credentials) values() map[string]string {
	if c.load == nil {
		return nil
	}
	return c.load().values
}

func (c Credentials) required(key string) (string, error) {
	raw, found := c.values()[key]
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

// decodeText leaves malformed input undecoded, for Text to refuse.
func decodeText(raw string) string {
	if decoded, ok := text.Decode([]byte(raw)); ok {
		raw = string(decoded)
	}
	// Cut at the first line end after the content. Spaces before it may be part
	// of a password.
	content := len(strings.TrimRight(raw, " \t\r\n"))
	if lineEnd := strings.IndexAny(raw[content:], "\r\n"); lineEnd >= 0 {
		return raw[:content+lineEnd]
	}
	return raw
}
