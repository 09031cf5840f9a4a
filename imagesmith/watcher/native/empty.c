// CUPTI links to libutil, and calls nothing in it. This stands in where an image has none.
int imagesmith_stand_in;
