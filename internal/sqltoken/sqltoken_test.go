package sqltoken

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTokensEndWherePostgreSQLEndsThem(t *testing.T) {
	for sql, want := range map[string]string{
		`a<-1 AND b#-'{x}'`:                      `a · < · - · 1 · AND · b · #- · '{x}'`,
		`x->>'k'||y::text`:                       `x · ->> · 'k' · || · y · :: · text`,
		"a+--c\nb*/* /* c */ */c":                `a · + · b · * · c`,
		`1.5e-3+.5+1_000+0xFF+t.a`:               `1.5e-3 · + · .5 · + · 1_000 · + · 0xFF · + · t · . · a`,
		`FOR i IN 1..10 LOOP n:=$12`:             `FOR · i · IN · 1 · .. · 10 · LOOP · n · := · $12`,
		`E'\'' '\' e'a''b' U&'c' date'd' 1e'\''`: `E'\'' · '\' · e'a''b' · U&'c' · date · 'd' · 1 · e'\''`,
		`$a$ $$ ' $a$ a$b$ "x""y" $`:             `$a$ $$ ' $a$ · a$b$ · "x""y" · $`,
		"E'a'\n'\\'' \"b\"\n'c'":                 "E'a'\n'\\'' · \"b\" · 'c'",
	} {
		var got []string
		for _, token := range Code(sql) {
			got = append(got, token.Text)
		}
		if strings.Join(got, " · ") != want {
			t.Errorf("%s\n got %s\nwant %s", sql, strings.Join(got, " · "), want)
		}
	}
}

func TestValuesAreWithoutQuotes(t *testing.T) {
	for _, want := range []Token{
		{Word, "JobÉ", "jobÉ", false},
		{Quoted, `"A ""b"""`, `A "b"`, false},
		{Literal, `'it''s'`, "it's", false},
		{Literal, `$x$ ' $x$`, " ' ", false},
		{Literal, `$x$ a $y$`, " a $y$", true},
		{Literal, `E'a\'`, "a'", true},
		{Comment, "/* a /* b */", " a /* b */", true},
	} {
		if got := Split(want.Text); !slices.Equal(got, []Token{want}) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAnyTextIsTheSumOfItsTokens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sql := rapid.StringOf(rapid.SampledFrom([]rune("eU&'\"\\$a1.:-/*<+ \né"))).Draw(t, "sql")
		tokens := Split(sql)
		if Join(tokens) != sql {
			t.Fatalf("got %+v", tokens)
		}
		for i, token := range tokens {
			if token.Unclosed && i < len(tokens)-1 {
				t.Fatalf("an unclosed token is not the last: %+v", tokens)
			}
		}
	})
}
