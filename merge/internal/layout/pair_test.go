package layout

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestHashedKeysPairAsComparedOnesDo(t *testing.T) {
	keyOf := rapid.Custom(func(t *rapid.T) Key {
		return Key{rapid.StringMatching("[a-e]{0,2}").Draw(t, "text"), rapid.Int64Range(-1, 3).Draw(t, "number")}
	})
	rapid.Check(t, func(t *rapid.T) {
		length := rapid.IntRange(0, 5*Short).Draw(t, "length")
		keys := rapid.SliceOfN(keyOf, length, length).Draw(t, "keys")
		first := make([]int32, len(keys))
		findFirsts(keys, first)
		for i, k := range keys {
			if want := slices.Index(keys, k); int(first[i]) != want {
				t.Fatalf("key %d is first at %d, want %d", i, first[i], want)
			}
		}
	})
}
