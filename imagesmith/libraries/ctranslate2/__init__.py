"""The facts of CTranslate2."""
