package text_test

import (
	"testing"

	"github.com/safereconcile/safereconcile/internal/text"
)

func TestDecode(t *testing.T) {
	for name, c := range map[string]struct {
		data, want string
		ok         bool
	}{
		"empty":                   {"", "", true},
		"plain":                   {"é", "é", true},
		"two marks":               {"\ufeff\ufeffa", "a", true},
		"little endian":           {"\xff\xfea\x00\x3d\xd8\x00\xde", "a😀", true},
		"big endian":              {"\xfe\xff\x00a", "a", true},
		"a replacement in UTF-16": {data: "\xfe\xff\xff\xfd"},
		"the same in UTF-8":       {"\ufeff\ufffd", "\ufffd", true},
		"half a pair":             {data: "\xff\xfe\x3d\xd8a\x00"},
		"half a pair beside one":  {data: "\xff\xfe\xfd\xff\x3d\xd8a\x00"},
		"Latin-1 beside one":      {data: "\ufeff\ufffdcaf\xe9"},
		"half a unit":             {data: "\xff\xfea\x00b"},
		"Latin-1":                 {data: "caf\xe9"},
	} {
		got, ok := text.Decode([]byte(c.data))
		if ok != c.ok || ok && string(got) != c.want {
			t.Errorf("%s: got %q, %t; want %q, %t", name, got, ok, c.want, c.ok)
		}
	}
}

func TestLinesAreSingleAndBounded(t *testing.T) {
	for got, want := range map[string]string{
		text.OneLine(" a\r\n\tb\x00c ", 20): "a b c",
		text.OneLine("abcdé", 5):            "abcd?...",
		text.Escaped("a\n\"b", 20):          `a\n\"b`,
		text.Escaped("ab\ncdef", 6):         "ab...",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
